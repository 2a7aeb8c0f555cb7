"""The engine for models made of models. It composes bounds on the members' sums.

The trees of all members are laid out as one ensemble, and their terms on the same cells
(`members`). An outcome is a few goals, each a formula over a few sums that must reach a level
(`goals`). Branch and bound (`search`) then treats a region in three steps:

1. Each sum gets an interval, from a Lagrangian bound on its own trees (`relaxation`). The goal
   narrows those intervals in turn (`formula`).
2. Over them, each curve lies under a line. So the formula lies under one weighted sum of all the
   trees and terms, with a multiplier for each member (`formula`).
3. That sum is bounded as one ensemble is. If the region stays open, it is split on a test, or on
   the values of a column that has a term (`hunt`).

`oracle` answers the queries about a box with this, and `one_sum` hands them to the tree engine
where a single sum of trees is all that there is. `twins` states the questions about two rows as
composites too. `engine` offers all of these through the common interface. `gaps` bounds how far the
score moves between two rows.
"""
