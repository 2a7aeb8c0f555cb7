"""The engine for linear models and ReLU networks, dense or convolutional.

Every question comes down to one: can a rival class outscore the others somewhere in a box?

- `engine` and `oracle` are what the questions call. `deletion` makes a reason small.
- `search` answers for one box, which `region` cuts into segments and `problem` puts into arrays.
- `bounds` proves by linear relaxation, `local_search` refutes by gradient steps, and `branching`
  splits the box until one of them succeeds. Where that stalls, `program` calls HiGHS.
- `certificate` records such a search for the checker.
- `closest` seeks the nearest row: `ball` bounds the units within a distance, `relaxation` is the
  MILP with the user's constraints, and `repair` makes its points feasible.
"""
