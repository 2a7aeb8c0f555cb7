"""The work of the commands that check a model, or the answers about it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import typer

import suffice
from suffice.checker.verifying import load_answer
from suffice.cli import parsing
from suffice.cli.options import ExplainerFlags, InputFlags, OutputFlags
from suffice.cli.output import check_destination, emit_answer, emit_table, wants_csv
from suffice.cli.session import open_session
from suffice.errors import InputError
from suffice.runtime.progress import announce
from suffice.verifying import is_batch


def conclude(answer: Any, to: OutputFlags) -> None:
    """The exit status is 0 only for what holds."""
    emit_answer(answer, to)
    if not answer:
        raise typer.Exit(1)


def show_dependence(
    inputs: InputFlags,
    setting: ExplainerFlags,
    features: list[str],
    rows: Path | None,
    time_limit: str,
    to: OutputFlags,
) -> None:
    session = open_session(inputs, setting, to.output, rows)
    found = session.explainer.dependence(
        parsing.names(features, session.names),
        None if rows is None else session.table(rows),
        time_limit=parsing.seconds(time_limit),
    )
    if wants_csv(to):
        emit_table(pd.DataFrame(found), "row", to)
    else:
        emit_answer(found, to)


def check_monotone(
    inputs: InputFlags,
    setting: ExplainerFlags,
    feature: str,
    increasing: bool,
    time_limit: str,
    to: OutputFlags,
) -> None:
    session, of = open_session(inputs, setting, to.output), inputs.bands.of
    if inputs.bands.cuts is None and not session.settings["bands"]:  # Then --of is the check's own.
        session = replace(session, inputs=replace(inputs, bands=replace(inputs.bands, of=None)))
    seconds = parsing.seconds(time_limit)
    conclude(
        session.explainer.monotone(feature, of=of, increasing=increasing, time_limit=seconds), to
    )


def verify_file(
    saved: Path,
    inputs: InputFlags,
    feature_titles: Path | None,
    proof: Path | None,
    save_proof: Path | None,
    n_jobs: int,
    time_limit: str,
    to: OutputFlags,
) -> None:
    session = open_session(inputs, ExplainerFlags(feature_titles=feature_titles), to.output, saved)
    terms = {"time_limit": parsing.seconds(time_limit), **session.titles}
    check_destination(to.output, proof)
    check_destination(
        save_proof, saved, inputs.model, inputs.table.data, inputs.settings, feature_titles
    )
    if is_batch(saved):
        if proof or save_proof:
            raise InputError("A proof is for one answer. Leave it out, or save one line by itself.")
        conclude(
            suffice.verify_batch(saved, session.model, session.data, n_jobs=n_jobs, **terms),
            to,
        )
        return
    verdict = suffice.verify(load_answer(saved), session.model, session.data, proof=proof, **terms)
    if save_proof is not None and verdict.proof is not None:
        verdict.proof.save(save_proof)
    elif save_proof is not None:
        announce("No proof was written: the check needed none, or the model is not made of trees.")
    conclude(verdict, to)
