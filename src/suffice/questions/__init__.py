"""A short module for each question: it chooses an engine and a search, and builds the answer."""
