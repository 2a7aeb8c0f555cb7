"""Answers as HTML, for notebooks. Colours follow the notebook's own, light or dark."""

from __future__ import annotations

import html
from itertools import islice
from typing import TYPE_CHECKING

from suffice.results.text import counted, printable, unit_names
from suffice.results.wording import claim, details, guarantee
from suffice.results.wording.statement import FEW

if TYPE_CHECKING:
    from suffice.results.reason import Reason
    from suffice.results.reason_set import ReasonSet

_REASONS_SHOWN = 10
_CARD = (
    "border-left:3px solid #3b7dd8;padding:.3em .9em;max-width:52em;line-height:1.5;"
    "overflow-wrap:anywhere"
)
_QUIET = "opacity:.75;font-size:.9em"
_CHIP = (
    "display:inline-block;margin:.1em .3em .1em 0;padding:0 .45em;border-radius:.3em;"
    "background:#3b7dd826"
)


def reason_html(reason: Reason) -> str:
    opening, parts = claim(reason).for_page()
    chips = ("<br>" if len(parts) <= FEW else " ").join(map(_chip, parts))
    scope = "Global" if reason.question.row is None else "Local"
    return _card(
        _line(f"{scope} {reason.kind} reason", _QUIET),
        _line(opening, "font-weight:600"),
        f"<div>{chips}</div>",
        *(_line(line, _QUIET) for line in (*details(reason), guarantee(reason))),
    )


def reason_set_html(reasons: ReasonSet) -> str:
    unit = reasons.question.unit
    items = [
        f"<li>{' '.join(map(_chip, unit_names(features, unit))) or 'no feature'}</li>"
        for features in islice(reasons.feature_sets(), _REASONS_SHOWN)
    ]
    rest = len(reasons) - len(items)
    notes = [f"And {counted(rest, 'more reason')}: see to_frame()."] if rest else []
    return _card(
        _line(reasons.headline, "font-weight:600"),
        f'<ol start="0" style="margin:.3em 0">{"".join(items)}</ol>',
        *(_line(line, _QUIET) for line in (*notes, *reasons.notes)),
    )


def _card(*parts: str) -> str:
    # These classes keep MathJax from reading a pair of dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{_CARD}">{"".join(parts)}</div>'


def _line(text: str, style: str) -> str:
    return f'<div style="{style}">{_escaped(text)}</div>'


def _chip(text: str) -> str:
    return f'<span style="{_CHIP}">{_escaped(text)}</span>'


def _escaped(text: str) -> str:
    return html.escape(printable(text))
