"""Reads outside models into forms. Start at `table`, which lists a reader for each class."""
