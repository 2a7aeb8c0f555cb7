"""The engine for linear models and ReLU networks: linear relaxations, and branch and bound."""
