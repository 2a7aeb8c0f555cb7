"""Searches for sets whose value reaches a threshold, for any `objective`.

`finding` (one reason, or all minimal ones) and `frontier` (the best set of each size) are the entry
points. `greedy` gives them good sets, and `cuts` (for a monotone value) or `subsets` (for any)
prove how good.
"""
