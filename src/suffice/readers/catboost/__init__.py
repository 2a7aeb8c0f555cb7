"""CatBoost's classifiers and regressors, read from the JSON that they export."""

from suffice.readers.catboost.model import interface_of, read

__all__ = ["interface_of", "read"]
