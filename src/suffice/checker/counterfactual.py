"""The claim of a counterfactual, whether its reason is exact or probabilistic."""

from suffice.checker import regions
from suffice.checker.encoding import differs
from suffice.checker.failures import RefutedError
from suffice.checker.premises import check_outcome, check_quoted
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.results.reason import Reason
from suffice.schema.domain import Domain


def check_counterfactual(reason: Reason, query: Query[Context], domain: Domain) -> str:
    """`domain` has the row's own values in the unread columns."""
    question, context, features = query.question, query.context, domain.features
    if query.row is None or question.kind != "contrastive" or question.unit != "feature":
        raise RefutedError("Only a contrastive set of features for a row has a counterfactual.")
    rows = regions.coded_row(domain, reason.counterfactual, reason.question.row or ())[None]
    changed = frozenset(features.of_column[differs(query.row, rows[0])].tolist())
    if stray := changed - features.indices(reason.features):
        raise RefutedError(
            f"It changes {features.names[min(stray)]!r}, which it should keep.", rows
        )
    # A distribution may draw beyond the domain, which binds exact questions only.
    if question.is_exact and not regions.contains(domain, rows[0]):
        raise RefutedError("It lies outside the domain of the question.", rows)
    check_outcome(query, rows[0])
    quoted = check_quoted(
        context, rows[0], reason.counterfactual_prediction, reason.counterfactual_score
    )
    return f"It changes only the reason's features, and the model predicts {quoted}."
