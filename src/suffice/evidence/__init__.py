"""The conditions, witnesses and counterfactuals of exact reasons."""
