"""Answers as HTML, for notebooks. Colours follow the notebook's own, light or dark."""

import html

from suffice.results.text import printable
from suffice.results.wording.statement import FEW, Statement, Wording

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
