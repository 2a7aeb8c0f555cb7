"""How much the preferred reasons depend on the weighting of features."""
