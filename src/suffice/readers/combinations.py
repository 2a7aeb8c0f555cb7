"""Reads a `Mean`, a `Product`, an `Output` and LightGBM's folds through their members."""

from __future__ import annotations

import copy
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from suffice.models.composite import EXP, Curve, Score, product
from suffice.readers.combined import Combination, Mean, Output, Product, fold_mean, shown
from suffice.readers.ensemble import Ensemble, Inputs
from suffice.readers.interface import (
    Interface,
    UnreadableError,
    is_a,
    package_of,
    require_library_predict,
)
from suffice.readers.known import require_known_parameters
from suffice.readers.members import Members, Method, is_exponential, mean_of, multiplied
from suffice.readers.nesting import unwrap
from suffice.readers.scikit import committees
from suffice.readers.table import listed_class, reader_of

_ONE_MODEL_EACH = ("MultiOutputClassifier", "MultiOutputRegressor", "OneVsRestClassifier")


def read_mean(mean: Mean, inputs: Inputs, method: Method, members: Members) -> list[Score]:
    if method == "decision_function" or (method == "predict") == hasattr(mean, "classes_"):
        raise UnreadableError("its labels are used as numbers")
    counted, scores = np.flatnonzero(mean.weights), []
    for model, interface in (_member(mean, at) for at in counted):
        given = _inputs_of(mean, interface, inputs)
        own = members.scores(model, given, "predict" if method == "predict" else "predict_proba")
        scores.append(own if method == "predict" else [own[at] for at in mean.order_of(interface)])
    return mean_of(scores, np.array(mean.weights)[counted])


def read_mean_of_trees(mean: Mean, inputs: Inputs, read: committees.ReadMember) -> Ensemble:
    """Without links between them, the members are one ensemble, whose ties are known exactly."""
    counted, classifies = np.flatnonzero(mean.weights), hasattr(mean, "classes_")
    parts = [_member(mean, at) for at in counted]
    if classifies and any(mean.order_of(i) != sorted(mean.order_of(i)) for _, i in parts):
        raise UnreadableError("its members have their classes in different orders")
    members = ((read(model, _inputs_of(mean, i, inputs)), model) for model, i in parts)
    average = committees.mean_probability if classifies else committees.mean_prediction
    return average(members, np.array(mean.weights)[counted])


def read_folds(folds: Any, inputs: Inputs, method: Method, members: Members) -> list[Score]:
    return members.scores(fold_mean(folds), inputs, method)


def read_folds_of_trees(folds: Any, inputs: Inputs, read: committees.ReadMember) -> Ensemble:
    return read(fold_mean(folds), inputs)


def read_product(model: Product, inputs: Inputs, method: Method, members: Members) -> list[Score]:
    factors = []
    for member, interface in zip(model.members, model.interfaces, strict=True):
        given = _inputs_of(model, interface, inputs)
        called: Method = "predict" if interface.one_output else "predict_proba"
        factors.append(members.scores(member, given, called)[-1])
    logarithm = any(map(is_exponential, factors))
    for at in model.positions(model.exposures, inputs.sample):
        amount = members.amount(inputs.transforms[at], logarithm=logarithm)
        factors.append(Curve(amount, EXP) if logarithm else amount)
    return [multiplied(product(factors), model.constant)]


def read_output(output: Output, inputs: Inputs, method: Method, members: Members) -> list[Score]:
    """That of a class. Those of a target are read through `model_of_output`."""
    if not output.of_class:
        raise UnreadableError(f"the outputs of its {shown(output.model)} cannot be told apart")
    given = _inputs_of(output, output.interfaces[0], inputs)
    return [members.scores(output.model, given, "predict_proba")[output.position]]


def model_of_output(output: Output) -> Any:
    """A model of that one target, behind the same steps; None if there is none."""
    wrappers, _, core = unwrap(output.model)
    at, kinds = output.position, {package_of(type(wrapper)) for wrapper in wrappers}
    if not output.interfaces[0].targets or not kinds <= {"sklearn", "imblearn"}:
        return None
    if any(reader_of(wrapper).rescale for wrapper in wrappers):
        return None
    if type(core).__name__ in _ONE_MODEL_EACH and package_of(type(core)) == "sklearn":
        return core.estimators_[at]
    if reader_of(core).trees:
        return Target(core, at, output.interface)
    if not is_a(core, "RegressorMixin") or not is_a(core, "LinearModel", "MLPRegressor"):
        return None
    single = copy.copy(core)
    if is_a(core, "MLPRegressor"):
        single.coefs_ = [*core.coefs_[:-1], core.coefs_[-1][:, [at]]]
        single.intercepts_ = [*core.intercepts_[:-1], core.intercepts_[-1][[at]]]
        single.n_outputs_ = 1
    else:
        single.coef_ = core.coef_[at]
        single.intercept_ = np.broadcast_to(core.intercept_, len(core.coef_))[at]
    return single


def steps_of_output(output: Output) -> list[tuple[str, Any]]:
    return unwrap(output.model).steps


class Target(NamedTuple):
    """One target of trees that have several."""

    model: Any
    position: int
    interface: Interface


def read_target(target: Target, inputs: Inputs) -> Ensemble:
    model, read = target.model, reader_of(target.model).trees
    assert read is not None
    require_library_predict(model, listed_class(model))
    require_known_parameters(model)
    return read(model, inputs._replace(target=target.position))


def _member(model: Combination, at: SupportsIndex) -> tuple[Any, Interface]:
    return model.members[at], model.interfaces[at]


def _inputs_of(model: Combination, member: Interface, inputs: Inputs) -> Inputs:
    positions = model.columns_of(member, inputs.sample)
    transforms = [inputs.transforms[at] for at in positions]
    return inputs._replace(transforms=transforms, sample=model.table_for(member, inputs.sample))
