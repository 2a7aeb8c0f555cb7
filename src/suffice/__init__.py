"""Why a classifier decides as it does, with proof.

>>> import suffice
>>> explainer = suffice.Explainer(model, data)  # doctest: +SKIP
>>> print(explainer.sufficient(row))  # doctest: +SKIP
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Loaded on first use, so that `suffice --help` imports no numerical library.
_HOMES = {
    "Audit": "results.audit",
    "Comparison": "results.comparison",
    "Condition": "results.condition",
    "Empirical": "distributions.empirical",
    "Estimate": "results.estimate",
    "Explainer": "explainer",
    "Failure": "results.failure",
    "Independent": "distributions.independent",
    "InputError": "errors",
    "Marginal": "distributions.marginal",
    "NoReasonError": "errors",
    "OrthogonalDNF": "models.dnf",
    "Reason": "results.reason",
    "ReasonSet": "results.reason_set",
    "Sampler": "distributions.sampler",
    "SufficeError": "errors",
    "SufficeWarning": "errors",
    "TimeLimitError": "errors",
    "UnsupportedError": "errors",
    "Verdict": "results.verdict",
    "distance": "questions.distance",
    "grow": "search.bare",
    "integer_weights": "weights.integers",
    "load_model": "readers.files.models",
    "properties": "search.bare",
    "read_table": "readers.files.tables",
    "shrink": "search.bare",
    "verify": "questions.verifying",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "plot":
        return importlib.import_module("suffice.plot")
    if name not in _HOMES:
        raise AttributeError(f"module 'suffice' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"suffice.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "plot"]
