"""The box oracle for trees: branch and bound, with a Lagrangian bound.

`layout` and `margin` prepare a model once. A `search` narrows a `region` of grid cells; the trees
`restricted` to it leave each column some `intervals`. `bounding` looks for a counterexample by
`local_search` and for a proof by the `lagrangian` dual; failing both, `branching` prunes and splits
the region. `deletion` chains searches into a reason, in the order of `ranking`.

For the `closest` row, `improving` runs that search within a `budget` of distance and of changed
features. It looks for rows by `oscillation`, and `pricing` adds the budget to the dual.

For the `least` reason, `keeping` branches over the columns to keep, and `interdiction` bounds an
adversary's margin on the `hybrids`. `widening` turns a reason's values into ranges.
"""
