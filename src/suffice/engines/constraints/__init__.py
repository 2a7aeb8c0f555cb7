"""Restricts any engine to the rows that can occur: constraints, derived columns and groups.

`relations` states them and propagates them through a box, by the arithmetic of `intervals`.
`relaxation` adds a linear relaxation. `solving` finds rows that satisfy them, with no model, and
`oracle` wraps an engine. `nearest` is the branch and bound that those two and networks share.
`pairs` doubles a domain, so that a pair of rows is searched for as one row.
"""
