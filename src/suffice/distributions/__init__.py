"""How the features that are not fixed get redrawn. One module for each distribution."""
