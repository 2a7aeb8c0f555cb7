"""Checks the words that a user wants printed for features and classes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from suffice.context.context import C
from suffice.results.question import Titles


def with_titles(
    context: C, features: Mapping[Any, str] | None, classes: Mapping[Any, str] | None
) -> C:
    if not features and not classes:
        return context
    named = {str(name): title for name, title in (features or {}).items()}
    return replace(context, titles=Titles(named, dict(classes or {})))
