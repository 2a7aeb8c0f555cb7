"""The box oracle for trees: branch and bound, with a Lagrangian bound.

`layout` and `margin` prepare a model once. A search narrows a `region` of grid cells, cuts the
trees down to their `residual` there, bounds it with `prices`, looks for a counterexample by
`climbing`, and splits the region where `branching` says. `deletion` chains such searches.
"""
