"""Readers for scikit-learn."""
