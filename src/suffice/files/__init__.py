"""Models and tables, read from files."""
