"""Moved to `values.engines`."""

from suffice.values.engines import value_function, warn_of_lone_rows

__all__ = ["value_function", "warn_of_lone_rows"]
