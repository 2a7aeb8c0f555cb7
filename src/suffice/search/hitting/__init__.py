"""All the minimal hitting sets of a family: held in a diagram, listed, counted or preferred."""
