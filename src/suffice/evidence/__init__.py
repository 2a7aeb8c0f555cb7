"""The conditions, witnesses and counterfactuals of reasons."""
