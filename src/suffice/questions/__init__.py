"""The explainer's helpers: each turns a question into an engine and a search, then an answer."""
