"""Answers as HTML, for notebooks. Colours follow the notebook's own, light or dark."""

import html
from collections.abc import Iterable

from suffice.results.text import counted, printable
from suffice.results.wording.statement import FEW, Statement

_CARD = (
    "border-left:3px solid #3b7dd8;padding:.3em .9em;max-width:52em;line-height:1.5;"
    "overflow-wrap:anywhere"
)
_QUIET = "opacity:.75;font-size:.9em"
_CHIP = (
    "display:inline-block;margin:.1em .3em .1em 0;padding:0 .45em;border-radius:.3em;"
    "background:#3b7dd826"
)


def statements_html(headline: str, statements: Iterable[Statement], lines: Iterable[str]) -> str:
    body = []
    for opening, parts in map(Statement.for_page, statements):
        chips = ("<br>" if len(parts) <= FEW else " ").join(map(_chip, parts))
        body += [_line(opening, "font-weight:600"), f"<div>{chips}</div>"]
    return _card(_line(headline, _QUIET), *body, *(_line(line, _QUIET) for line in lines))


def reason_set_html(
    headline: str, first: Iterable[Iterable[str]], count: int, notes: Iterable[str]
) -> str:
    items = [f"<li>{' '.join(map(_chip, names)) or 'no feature'}</li>" for names in first]
    rest = count - len(items)
    more = [f"And {counted(rest, 'more reason')}: see to_frame()."] if rest else []
    return _card(
        _line(headline, "font-weight:600"),
        f'<ol start="0" style="margin:.3em 0">{"".join(items)}</ol>',
        *(_line(line, _QUIET) for line in (*more, *notes)),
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
