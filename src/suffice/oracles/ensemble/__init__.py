"""The box oracle for trees: branch and bound, with a Lagrangian bound.

`layout` and `margin` prepare a model once. A `search` narrows a `region` of grid cells and cuts
the trees down to their `residual` there, which leaves each column some `options`. `bounding`
looks for a counterexample by `climbing` and for a proof by `prices`; failing both, `branching`
prunes and splits the region. `deletion` chains searches into a reason, in the order of `ranking`.
"""
