"""`verify` and `verify_batch`: the checker, with a search to make certificates for it.

The checker imports no solver. It is lent one here, and replays its certificates without trust.
"""

import json
import os
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

import joblib

from suffice.checker.claims.premises import TrueTitles
from suffice.checker.verifying import Verifier
from suffice.context.query import deadline_of
from suffice.distributions.base import Distribution
from suffice.engines.networks.certificate import NetworkProver
from suffice.engines.trees.engine import Prover
from suffice.errors import SufficeError, option, summary
from suffice.files.paths import opening_bytes
from suffice.models.network import Network
from suffice.models.trees import Trees
from suffice.results.answer import Answer
from suffice.results.option_checks import whole_number
from suffice.results.proof import Certificate, Proof
from suffice.results.verdict import BatchVerdict, LineVerdict, Verdict
from suffice.runtime.arrays import Floats
from suffice.runtime.progress import Progress


def verifier_of(
    model: Any,
    data: Any,
    distribution: Distribution | None = None,
    feature_titles: Mapping[Any, str] | None = None,
    class_titles: Mapping[Any, str] | None = None,
    challenger: Any = None,
) -> Verifier:
    titles = TrueTitles(feature_titles, class_titles)
    of_trees, of_networks = Prover(), NetworkProver()

    def prover(form: Trees | Network, *question: Any) -> Certificate | Floats | None:
        return (
            of_trees(form, *question) if isinstance(form, Trees) else of_networks(form, *question)
        )

    return Verifier(model, data, distribution, prover, titles, challenger)


def verify(
    reason: Answer | Mapping[str, Any] | str | os.PathLike[str],
    model: Any,
    data: Any,
    *,
    distribution: Distribution | None = None,
    feature_titles: Mapping[Any, str] | None = None,
    class_titles: Mapping[Any, str] | None = None,
    challenger: Any = None,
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
    challenger
        For an answer of `versus`: the second model.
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
    verifier = verifier_of(model, data, distribution, feature_titles, class_titles, challenger)
    return verifier.verdict(reason, time_limit, saved)


def verify_batch(
    path: str | os.PathLike[str],
    model: Any,
    data: Any,
    *,
    distribution: Distribution | None = None,
    feature_titles: Mapping[Any, str] | None = None,
    class_titles: Mapping[Any, str] | None = None,
    n_jobs: int = 1,
    time_limit: float | None = 60,
) -> BatchVerdict:
    """`verify` for each line of a JSON Lines file. A broken line does not stop the others.

    Parameters
    ----------
    n_jobs
        Worker processes, each of which reads the model once; -1 for one on each core.
    time_limit
        Seconds for each answer.
    """
    file, _ = opening_bytes(path, "a batch"), deadline_of(time_limit)
    workers = (
        joblib.cpu_count() if n_jobs == -1 else whole_number(option("n_jobs"), n_jobs, least=1)
    )
    check = joblib.delayed(_check_every)
    given = model, data, distribution, feature_titles, class_titles
    shares = joblib.Parallel(workers)(
        check(file[0].resolve(), first, workers, given, time_limit) for first in range(workers)
    )
    return BatchVerdict(tuple(sorted(chain.from_iterable(shares), key=lambda each: each.line)))


def is_batch(path: Path) -> bool:
    """Whether a file has several lines, of which some are whole JSON objects."""
    file, _ = opening_bytes(path, "an answer")
    lines = [text.strip() for _, text in islice(_lines(file), 3)]
    is_named = path.suffix.lower() in (".jsonl", ".ndjson")
    return (len(lines) > 1 or is_named) and any(x[:1] + x[-1:] == "{}" and x != "{}" for x in lines)


def _check_every(
    file: Path, first: int, step: int, given: tuple[Any, ...], time_limit: float | None
) -> list[LineVerdict]:
    verifier, found = verifier_of(*given), []
    with Progress("Checking answers") as progress:
        for number, text in islice(_lines(file), first, None, step):
            found.append(_check_line(verifier, number, text, time_limit))
            progress.advance()
    return found


def _lines(file: Path) -> Iterator[tuple[int, str]]:
    with file.open(encoding="utf-8-sig", errors="replace") as lines:
        yield from ((number, text) for number, text in enumerate(lines, start=1) if text.strip())


def _check_line(
    verifier: Verifier, number: int, text: str, time_limit: float | None
) -> LineVerdict:
    try:
        saved = json.loads(text)
    except (ValueError, RecursionError) as error:
        return LineVerdict(number, "unreadable", f"It is not JSON ({summary(error)}).")
    if not isinstance(saved, dict):
        return LineVerdict(number, "unreadable", "It is not a JSON object.")
    if "error" in saved and "kind" not in saved:
        if not isinstance(saved.get("answer"), dict):
            return LineVerdict(number, "no answer", str(saved.get("message")))
        saved = saved["answer"]
    try:
        return LineVerdict.of(number, verifier.verdict(saved, time_limit))
    except SufficeError as error:
        return LineVerdict(number, "unreadable", str(error))
