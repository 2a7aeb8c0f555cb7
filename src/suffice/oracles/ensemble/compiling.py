"""The decorator for kernels that pass many arrays around."""

from __future__ import annotations

from suffice.runtime.jit import F, _compiled


def borrowing(function: F) -> F:
    """A kernel that allocates nothing, so that it and its callees need not count references."""
    return _compiled(function, _nrt=False)
