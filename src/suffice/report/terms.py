"""An answer's terms for a committee: what is guaranteed, apart from what only explains."""

import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from suffice.errors import message_of
from suffice.questions.checks.answer import Check
from suffice.questions.dependence.answer import Dependence
from suffice.questions.reasons.answer import Reason
from suffice.questions.reasons.notice_wording import notice_guarantee
from suffice.questions.reasons.wording import established
from suffice.questions.recourse.answer import NoRecourse, Plan, PlanSet, searched
from suffice.results.wording.amounts import at_least, at_most
from suffice.results.wording.predictions import cut_offs
from suffice.results.wording.scope import proved, provisos, scope


class Terms(NamedTuple):
    remarks: list[str]
    guarantee: list[str]


def terms_of(answer: Any) -> Terms:
    """The cut-off is left out, since the report states it once."""
    lines, setting = answer.wording().terms, answer.setting
    cut = setting.bands and cut_offs(setting.bands, setting.titles)
    held = {*_guarantee(answer), *provisos(setting, held=False)}
    remarks = (line for line in lines if line not in held and line != cut)
    return Terms(_plain(remarks), _plain(line for line in lines if line in held))


def size_of(check: Check) -> str:
    """By how much a check fails in the score, in a sentence; nothing if no gap was found."""
    if (gap := check.gap) is None or not gap.low:
        return ""
    name = f"the {gap.measure if gap.of is None else 'probability'}"
    is_bounded = gap.high < (math.inf if gap.of is None else 1)
    bound = f", and {proved(check.setting)} never to exceed {at_most(gap.high)}" * is_bounded
    return (
        f"Among all possible rows, the worst gap in {name} is at least {at_least(gap.low)}{bound}."
    )


def without_advice(text: str) -> str:
    """For a reader who sets no options: by default, without the sentences that name one."""
    message = message_of(text)
    if message.for_page is not None:
        return message.for_page
    sentences = re.split(r"(?<=\.) ", text)
    return " ".join(each for each in sentences if each in message.for_shell) or str(text)


def _plain(lines: Iterable[str]) -> list[str]:
    return list(filter(None, map(without_advice, lines)))


def _guarantee(answer: Any) -> list[str]:
    """The lines that say what was established, and over which rows."""
    match answer:
        case Reason():
            return (established if answer.contributions is None else notice_guarantee)(answer)
        case Plan():
            return [answer.wording().terms[-1], *searched(answer)]
        case PlanSet():
            return [answer.wording().terms[-1], *searched(answer[0])]
        case NoRecourse():
            return searched(answer)
        case Check():
            return [*scope(answer), *filter(None, [answer.cause])]
        case Dependence():
            return answer.guarantee
    return []
