"""The internal forms of a model. Each takes coded rows and gives the index of a class."""
