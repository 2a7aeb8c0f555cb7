"""Algorithms over sets of integers, called *units*. They know nothing of models.

- Exact reasons rest on a `ChangeOracle` and on hitting-set duality (`sides`). `exact` finds one or
  a minimum, and `marco` lists them.
- `hitting` holds all the reasons at once, where those of the opposite kind are known.
- `valued` searches for sets whose value reaches a threshold, and `bare` offers that to users.
- `costs` adds costs exactly, and `program` is the 0/1 program on which minima are proved.
"""

from typing import TypeAlias

Subset: TypeAlias = frozenset[int]
