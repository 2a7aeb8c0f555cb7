"""Searches for sets whose value reaches a threshold."""
