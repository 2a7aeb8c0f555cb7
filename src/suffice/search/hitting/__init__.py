"""All the minimal hitting sets of a family: held in a ZDD, listed, counted or preferred."""
