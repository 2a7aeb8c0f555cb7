"""Probabilities and shares of variance, computed again: exactly if possible, else by sampling."""
