"""One short module for each outside library or file format."""
