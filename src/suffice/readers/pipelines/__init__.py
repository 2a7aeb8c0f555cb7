"""scikit-learn's transformers, read as a function of one column for each output."""
