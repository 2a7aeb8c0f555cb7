"""The box oracle for linear classifiers and ReLU networks."""
