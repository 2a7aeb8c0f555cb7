"""The value of a set of features, for each form of model and each distribution."""
