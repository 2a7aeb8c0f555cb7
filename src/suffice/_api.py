"""The public names. The package loads this module on first use of one of them."""

from suffice.distributions.conditional import Conditional
from suffice.distributions.empirical import Empirical
from suffice.distributions.independent import Independent
from suffice.distributions.marginal import Marginal
from suffice.distributions.sampler import Sampler
from suffice.errors import (
    InputError,
    NoReasonError,
    SufficeError,
    SufficeWarning,
    TimeLimitError,
    UnsupportedError,
)
from suffice.explainer import Explainer
from suffice.files.models import load_model
from suffice.files.tables import read_table
from suffice.models.dnf import OrthogonalDNF
from suffice.questions.audit.answer import Audit
from suffice.questions.change.answer import Change
from suffice.questions.checks.answer import Check, Gap
from suffice.questions.compare.answer import Comparison
from suffice.questions.dependence.answer import Dependence
from suffice.questions.ranges.answer import ScoreRange
from suffice.questions.reasons.answer import Reason, Reference, Step
from suffice.questions.reasons.distance import distance
from suffice.questions.reasons.reason_set import ReasonSet
from suffice.questions.recourse.answer import NoRecourse, Plan, PlanSet, Restriction
from suffice.questions.rules.answer import Rule, RuleSet
from suffice.questions.what_if.answer import WhatIf
from suffice.readers.bands import Bands
from suffice.readers.columnwise import columnwise
from suffice.readers.combined import Mean, Output, Product
from suffice.results.condition import Condition
from suffice.results.estimate import Estimate
from suffice.results.failure import Failure
from suffice.results.proof import Proof
from suffice.results.verdict import BatchVerdict, Claim, Verdict
from suffice.search.bare import Properties, grow, properties, shrink
from suffice.service import app
from suffice.verifying import verify, verify_batch
from suffice.weights.integers import integer_weights

__all__ = [
    "Audit",
    "Bands",
    "BatchVerdict",
    "Change",
    "Check",
    "Claim",
    "Comparison",
    "Condition",
    "Conditional",
    "Dependence",
    "Empirical",
    "Estimate",
    "Explainer",
    "Failure",
    "Gap",
    "Independent",
    "InputError",
    "Marginal",
    "Mean",
    "NoReasonError",
    "NoRecourse",
    "OrthogonalDNF",
    "Output",
    "Plan",
    "PlanSet",
    "Product",
    "Proof",
    "Properties",
    "Reason",
    "ReasonSet",
    "Reference",
    "Restriction",
    "Rule",
    "RuleSet",
    "Sampler",
    "ScoreRange",
    "Step",
    "SufficeError",
    "SufficeWarning",
    "TimeLimitError",
    "UnsupportedError",
    "Verdict",
    "WhatIf",
    "app",
    "columnwise",
    "distance",
    "grow",
    "integer_weights",
    "load_model",
    "properties",
    "read_table",
    "shrink",
    "verify",
    "verify_batch",
]
