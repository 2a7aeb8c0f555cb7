"""Columns, domains and rows.

Below the explainer, rows are *coded*: a float64 matrix in which a number is itself, a boolean is
0 or 1, a category is its index among the column's levels, and a missing value is NaN.
"""
