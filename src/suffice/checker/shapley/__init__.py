"""Shapley values, computed again by other methods than those of `values`.

- `games`: for any model, over all sets of features or along sampled orders.
- `trees`: for a sum of trees, exactly.
- `notices`: chooses among them for the contributions of a reason.
"""
