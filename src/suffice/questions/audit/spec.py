"""The question whether an explanation from elsewhere is a sufficient reason."""

from __future__ import annotations

from typing import TYPE_CHECKING

from suffice.questions.spec import FEATURES, Spec

if TYPE_CHECKING:
    from suffice.questions.audit.answer import Audit

AUDIT: Spec[Audit] = Spec(
    name="audit",
    solver="suffice.questions.audit.solver:audit",
    row="required",
    options=("within", "epsilon", "confidence"),
    arguments=(FEATURES,),
    kind="sufficient",
    takes_images=True,
)
