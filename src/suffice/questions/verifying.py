"""Lends the checker a search, whose certificates it replays and does not trust."""

import os
from collections.abc import Mapping
from typing import Any

from suffice.checker.title_claims import TrueTitles
from suffice.checker.verifying import Answer, Verifier
from suffice.distributions.base import Distribution
from suffice.engines.prover import Prover
from suffice.results.proof import Proof
from suffice.results.verdict import Verdict


def verifier_of(
    model: Any,
    data: Any,
    distribution: Distribution | None = None,
    feature_titles: Mapping[Any, str] | None = None,
    class_titles: Mapping[Any, str] | None = None,
) -> Verifier:
    return Verifier(model, data, distribution, Prover(), TrueTitles(feature_titles, class_titles))


def verify(
    reason: Answer | Mapping[str, Any] | str | os.PathLike[str],
    model: Any,
    data: Any,
    *,
    distribution: Distribution | None = None,
    feature_titles: Mapping[Any, str] | None = None,
    class_titles: Mapping[Any, str] | None = None,
    proof: Proof | str | os.PathLike[str] | None = None,
    time_limit: float | None = 60,
) -> Verdict:
    """Check each claim of an answer again, trusting none of the code that found it.

    Parameters
    ----------
    reason
        An answer of any kind, its `to_dict()`, or the path of that as a JSON file.
    model, data
        As they were given to the `Explainer`.
    distribution
        Needed only where it could not be saved: a `Sampler`, or a very large background.
    feature_titles, class_titles
        The true titles, as the `Explainer` takes them. The answer may then print no others.
    proof
        The `proof` of an earlier verdict on this answer, or its file, to use in place of a search.
    time_limit
        Seconds for the whole check, or None. What is left over is "not checked".

    Returns
    -------
    Verdict
        Its `ok` is true only if every claim was confirmed.
    """
    saved = proof if isinstance(proof, Proof | None) else Proof.load(proof)
    verifier = verifier_of(model, data, distribution, feature_titles, class_titles)
    return verifier.verdict(reason, time_limit, saved)
