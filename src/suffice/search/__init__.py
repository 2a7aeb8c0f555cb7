"""Algorithms over sets of integers. They know nothing of models."""

from typing import TypeAlias

Subset: TypeAlias = frozenset[int]
