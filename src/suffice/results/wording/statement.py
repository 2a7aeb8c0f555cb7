"""An answer's sentences, kept in parts, and their layout as text or as a notebook's card."""

import html
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

from suffice.results.condition import Condition, is_disjunction
from suffice.results.question import Titles
from suffice.results.text import counted, joined, percent, printable
from suffice.results.wording.picture import Picture

FEW = 12
_WIDTH = 100
NEARLY_ALL = 0.95
"""A condition that this share of the data meets says little about one row, needed as it is."""
EACH_COMMON = f"each met by {percent(NEARLY_ALL)} of rows or more"

T = TypeVar("T")


class Statement(NamedTuple):
    """A sentence with a list in it."""

    lead: str
    items: Sequence[str] = ()
    tail: str = "."
    disjunctive: bool = False
    """Whether an item has an "or" of its own, which a running "and" would make ambiguous."""
    itemised: bool = False
    """Whether the lead is written for a list below it."""

    @property
    def sentence(self) -> str:
        return f"{self.lead} {joined(self.items)}{self.tail}" if self.items else self.lead

    @property
    def is_list(self) -> bool:
        """Whether each item needs a line of its own."""
        crowded = len(self.items) > 1 and (self.disjunctive or len(self.sentence) > _WIDTH)
        return self.tail == "." and bool(self.items) and (self.itemised or crowded)

    @property
    def as_list(self) -> str:
        return "\n  ".join([f"{self.lead}:", *self.items])

    def for_page(self) -> tuple[str, Sequence[str]]:
        """A heading, and the items to show below it."""
        if self.is_list:
            return f"{self.lead}:", self.items
        if len(self.items) > FEW:
            return f"{self.lead} the {len(self.items):,} features below{self.tail}", self.items
        return self.sentence, ()

    def __str__(self) -> str:
        return self.as_list if self.is_list else self.sentence


class Wording(NamedTuple):
    title: str
    statements: Sequence[Statement]
    """What the answer claims."""
    terms: Sequence[str]
    """On what terms that holds, and what was proved: a sentence for each."""
    picture: Picture | None = None
    """Of the features that the statements call marked."""


def is_common(condition: Condition) -> bool:
    return condition.share is not None and condition.share >= NEARLY_ALL


def stated(lead: str, conditions: Sequence[Condition], titles: Titles | None) -> Statement:
    """Conditions in full, so that the claim is true as printed. The common ones share a line."""
    common = list(filter(is_common, conditions))
    if 1 < len(common) < len(conditions):
        lines = _with_shares((c for c in conditions if not is_common(c)), titles)
        folded = "; ".join(condition.text(titles) for condition in common)
        last = f"and these, {EACH_COMMON}: {folded}"
        return Statement(lead, [*lines, last], itemised=True)
    several = any(map(is_disjunction, conditions))
    return Statement(lead, _with_shares(conditions, titles), disjunctive=several)


def shortened(items: Sequence[T], noun: str = "feature") -> tuple[Sequence[T], list[str]]:
    """A list that starts with its strongest items: those to print, and a count of any others."""
    if len(items) <= 2 * FEW:
        return items, []
    return items[:FEW], [counted(len(items) - FEW, f"more {noun}")]


def _with_shares(conditions: Iterable[Condition], titles: Titles | None) -> list[str]:
    return [
        c.text(titles) + ("" if c.share is None else f" (met by {percent(c.share)} of rows)")
        for c in conditions
    ]


_CARD = (
    "border-left:3px solid #3b7dd8;padding:.3em .9em;max-width:52em;line-height:1.5;"
    "overflow-wrap:anywhere"
)
_QUIET = "opacity:.75;font-size:.9em"
_CHIP = (
    "display:inline-block;margin:.1em .3em .1em 0;padding:0 .45em;border-radius:.3em;"
    "background:#3b7dd826"
)


def wording_html(wording: Wording) -> str:
    body = []
    for opening, parts in map(Statement.for_page, wording.statements):
        chips = ("<br>" if len(parts) <= FEW else " ").join(map(chip, parts))
        body += [strong(opening), f"<div>{chips}</div>"]
    body += [wording.picture.html()] if wording.picture else []
    return card(quiet(wording.title), *body, *map(quiet, wording.terms))


def card(*parts: str) -> str:
    # These classes keep MathJax from reading a pair of dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{_CARD}">{"".join(parts)}</div>'


def strong(text: str) -> str:
    return f'<div style="font-weight:600">{_escaped(text)}</div>'


def quiet(text: str) -> str:
    return f'<div style="{_QUIET}">{_escaped(text)}</div>'


def chip(text: str) -> str:
    return f'<span style="{_CHIP}">{_escaped(text)}</span>'


def _escaped(text: str) -> str:
    return html.escape(printable(text))
