"""The engine for one tree and for ensembles of trees.

The thresholds of all trees cut each column into cells (`layout`), so every question is a finite
problem over cells. Five algorithms answer for an ensemble, all built on the first:

1. Is there a row of another class in a box? Branch and bound (`search`) over sets of cells
   (`region`), with a Lagrangian bound (`lagrangian`). With a rising cut it bounds the score, and
   `certificate` logs it for the checker.
2. A minimal sufficient reason, by deleting one column after another (`deletion`).
3. A minimum reason, by branch and bound over the columns to keep (`minimum`), with a knapsack bound
   on what keeping them takes from an adversary (`interdiction`).
4. The nearest row, by budgeted search (`closest`), whose bound also relaxes the limits on distance
   and on features changed (`budget`).
5. The widest ranges around a reason, by cutting off counterexamples (`widening`). A large model is
   first reduced to what it is near the row (`projection`).

A search that takes long is joined by a heuristic that looks for its row (`annealing`).

`oracle` turns boxes into cells and back, and runs these until a deadline. The questions about all
rows rest on it: `pairs`, `every_row` and `monotonicity`. One tree needs only its paths
(`conflicts`). `engine` offers all of these through the common interface.
"""
