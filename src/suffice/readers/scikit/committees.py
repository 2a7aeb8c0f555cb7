"""AdaBoost, Bagging and Voting, whose members are models in their own right."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

import numpy as np

from suffice.errors import InputError
from suffice.models.splits import LEAF, NO_SET, Splits
from suffice.models.vote import ARGMAX, CUT, Vote, lone_classes
from suffice.readers.ensemble import Ensemble, Inputs, Quotient, check_size
from suffice.readers.interface import Interface, UnreadableError, is_a, package_of
from suffice.readers.transforms import ColumnTransform
from suffice.runtime import internals
from suffice.runtime.arrays import Floats, Ints

ReadMember: TypeAlias = Callable[[Any, Inputs], Ensemble]
_Read: TypeAlias = Iterable[tuple[Ensemble, Any]]
"""Members with their trees. They are read one by one, so that the first misfit ends the reading."""
T = TypeVar("T")

_COMMITTEES = (
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "BaggingClassifier",
    "BaggingRegressor",
    "MultiOutputClassifier",
    "MultiOutputRegressor",
    "OneVsOneClassifier",
    "OneVsRestClassifier",
    "StackingClassifier",
    "StackingRegressor",
    "VotingClassifier",
    "VotingRegressor",
)
_PAIRWISE_FROM = 8
"""From this many members on, NumPy sums one row pairwise, but several rows in sequence."""


def members_of(model: Any) -> Sequence[Any]:
    """The models that it is made of, if any."""
    if is_a(model, "CalibratedClassifierCV"):
        return [fold.estimator for fold in model.calibrated_classifiers_]
    if is_a(model, "CVBooster"):
        return list(model.boosters)
    if package_of(type(model)) == "suffice":
        return getattr(model, "members", ())
    return getattr(model, "estimators_", ()) if is_a(model, *_COMMITTEES) else ()


def counts_labels(model: Any) -> bool:
    """Whether it is a vote on its members' labels, which is a sum only if they are single trees."""
    if is_a(model, "BaggingClassifier"):
        return not hasattr(model.estimators_[0], "predict_proba")
    return is_a(model, "VotingClassifier") and model.voting != "soft"


def with_members(model: Any, own: Interface, interface_of: Callable[[Any], Interface]) -> Interface:
    """Its interface, with the categories that any member knows, and the form that they want."""
    found: dict[str | int, dict[Any, None]] = {}
    members = []
    for number, member in enumerate(members_of(model)):
        with suppress(InputError):  # Stacking also takes members that are no classifiers.
            members.append(interface_of(member))
            for position, levels in members[-1].levels.items():
                if is_a(model, "BaseBagging"):
                    position = int(model.estimators_features_[number][position])
                found.setdefault(position, {}).update(dict.fromkeys(levels))
    if not members:
        return own
    return replace(
        own,
        levels={position: tuple(levels) for position, levels in found.items()},
        wants_categoricals=all(member.wants_categoricals for member in members),
        # It copies the names of its columns from a member, as that one spells them.
        respell=next((member.respell for member in members if member.respell is not str), str),
    )


def read_adaboost(model: Any, inputs: Inputs, read: ReadMember) -> Ensemble:
    """Each tree adds its weight to its label's score, and takes a share from the others."""
    n_classes, inputs = model.n_classes_, as_array(inputs)
    if n_classes < 2:
        raise UnreadableError("it knows only one class")
    members, values = [], []
    # Where boosting stopped early, there are more weights than members.
    for member, weight in zip(model.estimators_, model.estimator_weights_, strict=False):
        members.append(read(member, inputs))
        chosen = member.classes_[_labels(members[-1], member)][:, None] == model.classes_
        values.append(np.where(chosen, weight, -1 / (n_classes - 1) * weight))
    total = float(model.estimator_weights_.sum())
    if n_classes > 2:
        return replace(_joined(members, values, divisor=total), scale=1 / (n_classes - 1))

    def decision(scores: Floats) -> Floats:
        return 2 * (scores / total)

    links = {
        "decision_function": decision,
        "predict_proba": lambda scores: internals.adaboost_probabilities(model, decision(scores)),
    }
    joined = _joined(members, [both[:, 1:] for both in values], divisor=1.0)
    return replace(joined, vote=joined.vote._replace(rule=CUT), links=links, scale=2 / total)


def read_bagging(model: Any, inputs: Inputs, read: ReadMember) -> Ensemble:
    members, values = [], []
    for member, ensemble in zip(model.estimators_, bagged(model, inputs, read), strict=True):
        members.append(ensemble)
        if hasattr(member, "predict_proba"):
            shares = np.zeros((len(ensemble.vote.values), model.n_classes_))
            shares[:, member.classes_] = _fractions(ensemble, member)
        else:
            shares = np.eye(model.n_classes_)[member.classes_[_labels(ensemble, member)]]
        values.append(shares)
    return _in_jobs(model, _averaged(members, values, np.ones(len(members))))


def read_bagged_regressors(model: Any, inputs: Inputs, read: ReadMember) -> Ensemble:
    members = zip(bagged(model, inputs, read), model.estimators_, strict=True)
    return _in_jobs(model, mean_prediction(members, np.ones(len(model.estimators_))))


def bagged(model: Any, inputs: Inputs, read: Callable[[Any, Inputs], T]) -> Iterable[T]:
    """Each member, read on its own columns."""
    inputs = as_array(inputs)
    for member, positions in zip(model.estimators_, model.estimators_features_, strict=True):
        transforms = [inputs.transforms[j] for j in positions]
        sample = inputs.sample[:, positions]
        yield read(member, inputs._replace(transforms=transforms, sample=sample))


def _in_jobs(model: Any, averaged: Ensemble) -> Ensemble:
    ends = internals.bagging_job_ends(model)
    if len(ends) == 1:
        return averaged
    if len(averaged.vote.stages.ends):
        raise UnreadableError("its members are forests, and it sums them in several jobs (n_jobs)")
    ones = np.ones(len(ends))  # Each job sums its own members first.
    return replace(averaged, vote=averaged.vote.staged(averaged.splits.roots, ends, ones, ones))


def read_voting(model: Any, inputs: Inputs, read: ReadMember) -> Ensemble:
    members = ((read(member, inputs), member) for member in model.estimators_)
    weights = voting_weights(model)
    if model.voting == "soft":
        return mean_probability(members, weights)
    pairs = list(members)
    if (weights <= 0).all() or (weights < 0).any():
        raise UnreadableError("its weights are not positive")
    ballots = np.eye(len(model.classes_))
    values = [
        weight * ballots[member.classes_[_labels(ensemble, member)]]
        for (ensemble, member), weight in zip(pairs, weights, strict=True)
    ]
    return _joined([ensemble for ensemble, _ in pairs], values, divisor=1.0)


def read_voting_regressors(model: Any, inputs: Inputs, read: ReadMember) -> Ensemble:
    if len(model.estimators_) >= _PAIRWISE_FROM:
        raise UnreadableError(
            f"it has {_PAIRWISE_FROM} members or more, whose sum depends on the size of the batch"
        )
    members = ((read(member, inputs), member) for member in model.estimators_)
    return mean_prediction(members, voting_weights(model))


def voting_weights(model: Any) -> Floats:
    given = internals.voting_weights(model)
    return np.ones(len(model.estimators_)) if given is None else np.array(given, dtype=np.float64)


def refuse_median(model: Any, inputs: Inputs) -> Ensemble:
    raise UnreadableError("it predicts the weighted median of its members, which is not a sum")


def mean_probability(members: _Read, weights: Floats) -> Ensemble:
    read = [(ensemble, _fractions(ensemble, model)) for ensemble, model in members]
    return _averaged([ensemble for ensemble, _ in read], [shares for _, shares in read], weights)


def mean_prediction(members: _Read, weights: Floats) -> Ensemble:
    plain = [_as_mean(*pair) for pair in members]
    averaged = _averaged(plain, [member.vote.values for member in plain], weights)
    vote, link = averaged.vote._replace(rule=CUT, divisor=1.0), Quotient(averaged.vote.divisor)
    return replace(averaged, vote=vote, links={"predict": link}, averages=False)


def _as_mean(ensemble: Ensemble, member: Any) -> Ensemble:
    """A regressor as the sum of its leaves over the vote's divisor. Its base becomes a tree."""
    link, vote, splits = ensemble.links.get("predict"), ensemble.vote, ensemble.splits
    if not isinstance(link, Quotient) or len(vote.stages.ends):
        raise UnreadableError(
            f"it averages the predictions of its member {type(member).__name__}, which are not a "
            "plain sum of leaves in float64"
        )
    if vote.base[0]:
        leaf, zero = np.array([LEAF]), np.zeros(1)
        first = Splits(np.array([0]), leaf, leaf, leaf, zero, zero > 0, zero, np.array([NO_SET]))
        splits = Splits.concatenate([first, splits])
        vote = vote._replace(values=np.vstack([vote.base, vote.values]))
    return replace(ensemble, splits=splits, vote=vote._replace(divisor=float(link.divisor)))


def as_array(inputs: Inputs) -> Inputs:
    """As the members get them, once the committee has turned its table into an array."""
    from sklearn.utils import check_array

    sample = check_array(inputs.sample, accept_sparse="csr", dtype=None, ensure_all_finite=False)
    as_text = sample.dtype.kind in "OU"
    transforms = [transform if as_text else transform.numeric() for transform in inputs.transforms]
    return inputs._replace(
        transforms=[replace(transform, dtype=sample.dtype) for transform in transforms],
        sample=sample,
    )


def _labels(ensemble: Ensemble, member: Any) -> Ints:
    """For each node, the position in the member's classes of the label that it votes for."""
    if len(ensemble.splits.roots) > 1:
        raise UnreadableError(
            f"it counts the label of its member {type(member).__name__}, which is no single tree"
        )
    return lone_classes(ensemble.vote)


def _fractions(ensemble: Ensemble, member: Any) -> Floats:
    if not ensemble.averages or len(ensemble.vote.stages.ends):
        raise UnreadableError(
            f"it averages the probabilities of its member {type(member).__name__}, which are not "
            "a plain mean of leaves"
        )
    return ensemble.vote.values


def _averaged(members: Sequence[Ensemble], values: Sequence[Floats], weights: Floats) -> Ensemble:
    """The weighted mean of the members' outputs, each itself a mean of leaves."""
    if not np.isfinite(weights).all() or weights.sum() <= 0:
        raise UnreadableError("its weights are not finite and positive")
    joined = replace(_joined(members, values, float(weights.sum())), averages=True)
    ends = np.cumsum([len(member.splits.roots) for member in members])
    divisors = np.array([member.vote.divisor for member in members])
    vote = joined.vote.staged(joined.splits.roots, ends, divisors, weights)
    if ends[-1] == len(members) and (divisors == 1).all():  # A stage of one tree rounds alike.
        vote = joined.vote._replace(values=vote.values)
    return replace(joined, vote=vote)


def _joined(members: Sequence[Ensemble], values: Sequence[Floats], divisor: float) -> Ensemble:
    """The members' trees in turn, with new leaf values, over all their inputs."""
    width = values[0].shape[1]
    check_size(sum(map(len, values)), width)
    numbers: dict[ColumnTransform, int] = {}
    parts = []
    for member in members:
        renumbered = [numbers.setdefault(each, len(numbers)) for each in member.transforms]
        column = np.array([*renumbered, LEAF])[member.splits.column]
        parts.append(replace(member.splits, column=column))
    splits = Splits.concatenate(parts)
    first_score = np.zeros(len(splits.roots), dtype=np.int64)
    vote = Vote(np.concatenate(values), first_score, np.zeros(width), ARGMAX, divisor=divisor)
    return Ensemble(splits, vote, list(numbers))
