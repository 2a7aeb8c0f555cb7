"""Lets classes move without breaking pickles. This module itself never moves.

A pickle names a class by its module. So answers and their parts are pickled as a call of `restore`
with a lasting name, and then their fields under the keys of their saved form. Tables, labels and
cells stay the objects that they are, since JSON would lose their containers and types.
"""

import copyreg
import importlib
import sys
from functools import cache
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeVar

T = TypeVar("T", bound=type)

# By its name in pickles: where a class is now, and then each module that had it in a release.
# One of those that still exists must set `__getattr__ = located`. No line is ever taken out.
CLASSES = {
    "Audit": ("questions.audit.answer.Audit", "results.audit"),
    "Banding": ("results.question.Banding",),
    "BatchVerdict": ("results.verdict.BatchVerdict", "results.batch_verdict"),
    "BitsetMatrix": ("runtime.bitsets.BitsetMatrix",),
    "Certificate": ("results.proof.Certificate",),
    "Change": ("questions.change.answer.Change",),
    "ChangeQuestion": ("questions.change.spec.ChangeQuestion",),
    "Check": ("questions.checks.answer.Check", "results.check"),
    "Claim": ("results.verdict.Claim",),
    "Comparison": ("questions.compare.answer.Comparison", "results.comparison"),
    "Condition": ("results.condition.Condition",),
    "Dependence": ("questions.dependence.answer.Dependence", "results.dependence"),
    "Diagram": ("search.hitting.zdd.ZDD", "search.hitting.diagram"),
    "Disagreement": ("questions.checks.answer.Disagreement",),
    "Estimate": ("results.estimate.Estimate",),
    "Explicit": ("search.hitting.families.ListedSets", "search.hitting.space"),
    "Failure": ("results.failure.Failure",),
    "Foreign": ("results.formats.values.OpaqueValue", "results.saved_values"),
    "Gap": ("questions.checks.answer.Gap",),
    "Header": ("questions.rules.answer.Header", "results.rule_fields"),
    "HittingSets": ("search.hitting.families.HittingSets", "search.hitting.space"),
    "Images": ("schema.images.Images",),
    "KnownEvidence": ("questions.reasons.answer.KnownEvidence", "results.reason", "results.fields"),
    "LineVerdict": ("results.verdict.LineVerdict", "results.batch_verdict"),
    "ListedSets": ("search.hitting.families.ListedSets",),
    "NoRecourse": ("questions.recourse.answer.NoRecourse", "results.plan"),
    "Note": ("results.notes.Note",),
    "OpaqueValue": ("results.formats.values.OpaqueValue",),
    "Packed": ("runtime.bitsets.BitsetMatrix", "runtime.packed"),
    "Plan": ("questions.recourse.answer.Plan", "results.plan"),
    "PlanSet": ("questions.recourse.answer.PlanSet", "results.plan"),
    "Proof": ("results.proof.Proof",),
    "Question": ("results.question.Question",),
    "Reason": ("questions.reasons.answer.Reason", "results.reason"),
    "ReasonSet": ("questions.reasons.reason_set.ReasonSet", "results.reason_set"),
    "RecourseQuestion": ("questions.recourse.spec.RecourseQuestion",),
    "Reference": ("questions.reasons.answer.Reference",),
    "Restriction": ("questions.recourse.answer.Restriction", "results.question"),
    "Rule": ("questions.rules.answer.Rule", "results.rule"),
    "RuleQuestion": ("questions.rules.spec.RuleQuestion",),
    "RuleSet": ("questions.rules.answer.RuleSet", "results.rule_set"),
    "Scope": ("results.wording.scope.Scope",),
    "Setting": ("results.question.Setting",),
    "Step": ("questions.reasons.answer.Step", "results.reason", "results.fields"),
    "Tally": ("questions.rules.answer.Tally",),
    "Titles": ("results.question.Titles",),
    "Trials": ("questions.rules.answer.Trials",),
    "Uniform": ("distributions.independent.Uniform", "distributions.uniform"),
    "Verdict": ("results.verdict.Verdict",),
    "RangeQuestion": ("questions.ranges.spec.RangeQuestion",),
    "ScoreRange": ("questions.ranges.answer.ScoreRange",),
    "Threshold": ("questions.ranges.answer.Threshold",),
    "WhatIf": ("questions.what_if.answer.WhatIf",),
    "ZDD": ("search.hitting.zdd.ZDD",),
    "_Family": ("search.hitting.families._Family", "search.hitting.space"),
    "_Remembered": ("questions.reasons.reason_set._Remembered", "results.reason_set"),
}
_FORMER = {f"suffice.{module}" for _, *modules in CLASSES.values() for module in modules}


def pickled_by_name(kind: T) -> T:
    """Marks a class that `CLASSES` has under its own name."""
    copyreg.pickle(kind, _reduce)
    return kind


def _reduce(held: Any) -> tuple[Any, ...]:
    # Tuples and text cannot be filled in later, so they are made from their contents.
    contents = held.__getnewargs__() if hasattr(held, "__getnewargs__") else ()
    return restore, (type(held).__name__, *contents), held.__getstate__()


def restore(name: str, *contents: Any) -> Any:
    """An instance of the class of that name, whose fields the unpickler then fills in."""
    kind = located(name)
    return kind.__new__(kind, *contents)


@cache
def located(name: str) -> Any:
    if name not in CLASSES:
        raise AttributeError(f"This version of suffice has no class {name!r}. Upgrade suffice.")
    module, _, member = CLASSES[name][0].rpartition(".")
    return getattr(importlib.import_module(f"suffice.{module}"), member)


class _FormerModules:
    """Stands in for the modules that released pickles name and that are gone."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _FORMER else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = located


def install() -> None:
    sys.meta_path.append(_FormerModules())
