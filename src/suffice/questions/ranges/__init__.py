"""How far a score can move, and whether the decision stands, if some values are uncertain."""
