"""Reads a model by the entries of the table, and falls back on the black box."""

import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from suffice.errors import InputError, SufficeError, summary, warn
from suffice.models.composite import Composite, Raw, Score
from suffice.models.deriving import Deriving
from suffice.models.dnf import OrthogonalDNF, dnf_trees
from suffice.models.form import BlackBox, Classes, Form, ScoresError
from suffice.models.layers import Layer
from suffice.models.network import Network, Output
from suffice.models.splits import LEAF
from suffice.models.trees import Trees
from suffice.models.vote import Vote
from suffice.readers.cutoffs import (
    Banded,
    Cutoffs,
    SeveralScoresError,
    is_linear,
    is_plain_sum,
    one_score,
)
from suffice.readers.ensemble import Ensemble, Inputs, Link
from suffice.readers.folding import network_of
from suffice.readers.interface import (
    Interface,
    Predict,
    UnreadableError,
    is_a,
    library_of,
    multi_output,
    require_library_predict,
)
from suffice.readers.known import require_known_parameters
from suffice.readers.members import TINY, Method, of_linear, of_trees, precision
from suffice.readers.nesting import (
    MAX_NESTING,
    Unwrapped,
    held_model,
    too_deep,
    unbanded,
    untested_notes,
    unwrap,
)
from suffice.readers.pullback import pull_back
from suffice.readers.scikit import committees, estimators
from suffice.readers.scikit.wrappers import Threshold
from suffice.readers.selfcheck import OwnScore, SelfCheck
from suffice.readers.table import lazy, listed_class, reader_of
from suffice.readers.transforms import ColumnTransform, Trials, accepted_values, identity_transforms
from suffice.runtime.arrays import Floats
from suffice.schema.column import Column
from suffice.schema.domain import stated_set
from suffice.schema.table import Schema
from suffice.schema.valueset import ValueSet

_SAMPLE_ROWS = 16
_KINDS_READ = (
    "The kinds that are read exactly are trees, forests, boosted trees, linear models and ReLU "
    "networks. "
)


class _UnreadableStepError(UnreadableError):
    """A transformer is at fault, and not the estimator after it."""


class _UnreadableMemberError(UnreadableError):
    """The message names the member at fault."""


def interface_of(model: Any) -> Interface:
    """How to call the model, and what it knows. Raises `InputError` if it is no model."""
    interface = interface_of_any(model)
    if interface.targets:
        raise multi_output(unwrap(model).core)
    return interface


def interface_of_any(model: Any) -> Interface:
    """Also of a model with several targets."""
    if isinstance(model, type):
        raise InputError(f"{model.__name__} is a class, not a model. Make one and fit it.")
    if isinstance(model, Banded):
        inner = replace(model._inner, score=None, one_output=False, regressor=False)
        return replace(inner, call=model.predict, classes=model.labels)
    wrappers, steps, core = unwrap(model)
    if wrappers and (adapt := reader_of(model).adapt):
        return adapt(model, interface_of_any([*wrappers, core][1]))
    if not wrappers or reader_of(model).interface:
        return _core_interface(model)
    inner = _core_interface(core)
    if steps:
        names, width = estimators.columns_of(steps[0][1])
        levels = lazy("pipelines.levels.known_levels")(steps, inner)
        inner = replace(
            inner, names=names, width=width, levels=levels, wants_categoricals=False, respell=str
        )
    named = inner.names is not None
    score = estimators.score_of(model, inner.one_output and not inner.classes, named)
    return replace(inner, call=Predict(model.predict, named), score=score)


def read_form(
    model: Any,
    black_box: BlackBox,
    data: Floats,
    n_threads: int,
    levels_settled: bool = False,
    stated: Mapping[str, Any] | None = None,
    checked: bool = True,
) -> Form:
    """The model's exact form, checked against its own `predict`; failing that, the black box."""
    schema = black_box.schema
    if schema.derivation is not None:
        direct = replace(black_box, schema=schema.of_model)
        rows = schema.model_rows(data)
        inner = read_form(model, direct, rows, n_threads, levels_settled, stated, checked)
        if isinstance(inner, BlackBox):
            return replace(inner, schema=schema)
        return Deriving.of(inner, schema, schema.derivation)
    if isinstance(model, OrthogonalDNF):
        return dnf_trees(model, black_box.schema)
    parts = unwrap(unbanded(model))
    if not parts.wrappers and _is_foreign(parts.core):
        return _foreign(parts.core, black_box)
    sample = data[:_SAMPLE_ROWS]
    with suppress(ScoresError):  # It is then taken for a regressor.
        black_box.predict(sample)  # One that does not take the data is at fault, not its reader.
    try:
        transforms, sample = identity_transforms(black_box.schema), schema.decode_for_model(sample)
        trials = Trials(_stated_sets(schema, data, stated or {}))
        inputs = Inputs(transforms, sample, data, levels_settled, trials)
        form, scores = _read_any(model, parts, inputs, black_box)
        form = replace(form, tried=trials.tried)
        if checked:
            check = SelfCheck(form, black_box, data, n_threads, scores)
            check.run(strict=bool(untested_notes(model)))
    except SufficeError:
        raise
    except RecursionError:
        raise too_deep() from None
    except _UnreadableStepError as error:
        return given_up(black_box, f"its preprocessing cannot be read exactly: {error}")
    except UnreadableError as error:
        cause = f"the {_name(parts.core)} cannot be read exactly: {error}"
        reader = reader_of(parts.core)
        known = reader.trees or reader.committee or reader.scores  # An option is then at fault.
        return given_up(black_box, cause, "" if known else _KINDS_READ)
    except Exception as error:
        return given_up(
            black_box,
            f"suffice failed while reading the {_name(parts.core)} ({summary(error)}, at "
            f"{_place(error)}). That is a bug in suffice: please report it",
        )
    return form


def read_link(
    model: Any, black_box: BlackBox, data: Floats, column: int | None
) -> tuple[Link, Network | None]:
    """From the one sum of a model that was read to its number, or the probability in `column`.

    A network comes with it, whose second score leads by that sum. Raises `UnreadableError`.
    """
    parts, schema = unwrap(model), black_box.schema
    sample = schema.decode_for_model(data[:_SAMPLE_ROWS])
    inputs = Inputs(identity_transforms(schema), sample, data, True, Trials({}))
    method, reader = "predict" if column is None else "predict_proba", reader_of(parts.core)
    # Cut-offs that leave the number as it is are carried inwards as any others are.
    inner = parts.cutoffs(Cutoffs(method, column, np.asarray))
    assert isinstance(inner, Cutoffs)
    if reader.network is None or (reader.has_trees and reader.has_trees(parts.core)):
        link = one_score(_read_trees(parts, inputs, depth=0), inner.method, inner.column)[1]
        return lambda sums: inner.classify_response(link(sums)), None
    network = reader.network(parts.core, _reaching_core(parts, inputs), black_box)
    output = inner._output_of(network).function
    return lambda margins: inner.classify(output(margins)), network


def _stated_sets(schema: Schema, data: Floats, stated: Mapping[str, Any]) -> dict[int, ValueSet]:
    return {
        j: stated_set(column, stated[column.name], data[:, j])
        for j, column in enumerate(schema.columns)
        if column.name in stated
    }


def _name(core: Any) -> str:
    return "ONNX model" if is_a(core, "ModelProto") else type(core).__name__


def _place(error: Exception) -> str:
    """The last line of ours that ran."""
    return [
        f"{module}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if (module := frame.f_globals.get("__name__", "")).startswith("suffice.")
    ][-1]


def given_up(black_box: BlackBox, cause: str, advice: str = "") -> BlackBox:
    warn(
        f"The model is treated as a black box, because {cause}. {advice}Questions with delta "
        "still work, and so do exact ones that leave only a few values free."
    )
    return replace(black_box, cause=cause)


def _foreign(model: Any, black_box: BlackBox) -> BlackBox:
    """A function is a black box by the user's choice. A wrapper may be one unawares."""
    if (held := held_model(model)) is None:
        return black_box
    path, kind = held
    advice = f"Its {kind}, `{path}`, would be read exactly: pass that, if it predicts the same. "
    return given_up(black_box, f"there is no reader for a {type(model).__name__}", advice)


def _core_interface(model: Any) -> Interface:
    if own := reader_of(model).interface:
        return own(model)
    if callable(model) and not hasattr(model, "predict"):
        return Interface(model, score=model, one_output=True)
    return committees.with_members(model, estimators.interface_of(model), interface_of)


def _is_foreign(model: Any) -> bool:
    """Whether it is of no library that we know, even if it borrows scikit-learn's base classes."""
    reader = reader_of(model)
    if reader.trees or reader.committee or reader.network or reader.scores:
        return False
    if library_of(model) != "sklearn":
        return library_of(model) is None
    deciding = (kind for kind in type(model).__mro__ if "predict" in vars(kind))
    return not any(kind.__module__.startswith("sklearn.") for kind in deciding)


def _reaching_core(parts: Unwrapped, inputs: Inputs) -> Inputs:
    """The inputs of the core estimator, once the pipeline's steps have transformed them."""
    for part in (*parts.wrappers, parts.core):
        require_library_predict(part, listed_class(part))
    if not parts.steps:
        return inputs
    try:
        table = lazy("pipelines.walk.outputs_of")(
            parts.steps, inputs.transforms, inputs.sample, inputs.data, inputs.trials
        )
    except UnreadableError as error:
        raise _UnreadableStepError(str(error)) from None
    return inputs._replace(transforms=table.transforms, sample=table.sample)


def _read_any(
    model: Any, parts: Unwrapped, inputs: Inputs, black_box: BlackBox
) -> tuple[Trees | Network | Composite, OwnScore | None]:
    """As one sum or one network if it is that, for then its ties and last bits are known too."""
    banded, has_formula = model if isinstance(model, Banded) else None, _has_formula(parts.core)
    try:
        if reader_of(parts.core).committee or not has_formula:
            return _read(parts, inputs, black_box, banded), None
    except UnreadableError as error:
        if not (has_formula or isinstance(error, SeveralScoresError)):
            raise
    return _read_composite(model, inputs, black_box)


def _has_formula(model: Any) -> bool:
    return reader_of(model).scores is not None and not committees.counts_labels(model)


def _read_composite(
    model: Any, inputs: Inputs, black_box: BlackBox
) -> tuple[Composite, OwnScore | None]:
    """With the model's own way to the form's one score, if it has one."""
    members, inner = _Members(black_box), unbanded(model)
    own: OwnScore | None = None
    cuts: Sequence[float] | None = None
    if isinstance(model, Banded):
        scores = members.scores(inner, inputs, "predict" if model.of is None else "predict_proba")
        scores = scores if model.of is None else [scores[model._inner.classes.index(model.of)]]
        own, cuts = model._numbers, model.cuts
    elif isinstance(threshold := unwrap(model, to_formula=True).cutoffs(), Threshold):
        scores = members.scores(model, inputs, cast(Method, threshold.method))[-1:]
        cuts = [threshold.level_of_second]
    elif len(scores := members.scores(model, inputs, "choice")) == 2:
        scores, cuts = scores[1:], [0.5]
        interface = interface_of(model)
        own = Banded(model, (), (), interface.classes[1], interface)._numbers
    elif len(scores) == 1:
        cuts = [0.0]
    form = Composite(tuple(scores), black_box, members.accepted, gapless=members.gapless)
    if cuts is None:
        return form, own
    # The two probabilities of a threshold or of a choice may not add up to 1 in their last bits.
    errors = TINY if isinstance(model, Banded) else precision(scores) * max(1.0, abs(cuts[0]))
    return replace(form, cuts=np.array(cuts, dtype=np.float64), cut_errors=errors), own


class _Members:
    """Reads each member by its own entry, and gathers what they ask of the user's columns."""

    def __init__(self, black_box: BlackBox) -> None:
        self._black_box, self._depth = black_box, 0
        self.accepted: dict[int, ValueSet] = {}
        self.gapless: frozenset[int] = frozenset()

    def scores(self, model: Any, inputs: Inputs, method: Method) -> list[Score]:
        if self._depth > MAX_NESTING:
            raise too_deep()
        parts = unwrap(model, to_formula=True)
        self._depth += 1
        try:
            if any(reader_of(wrapper).rescale for wrapper in parts.wrappers):
                raise UnreadableError("suffice knows no formula for what follows its score")
            return self._of_core(parts.core, _reaching_core(parts, inputs), method)
        except UnreadableError as error:
            if self._depth == 1 or isinstance(error, _UnreadableMemberError):
                raise
            cause = f"its member {_name(parts.core)} is not read, as {error}"
            raise _UnreadableMemberError(cause) from None
        finally:
            self._depth -= 1

    def linear(self, model: Any, inputs: Inputs, added: Sequence[Column]) -> Network:
        parts, trials, schema = unwrap(model), Trials(), self._black_box.schema
        if parts.cutoffs() is None and reader_of(parts.core).network:
            wider = replace(schema, columns=(*schema.columns, *added))
            inputs = _reaching_core(parts, inputs._replace(trials=trials))
            network = self._linear(parts.core, inputs, replace(self._black_box, schema=wider))
            if not trials.tried:
                self._accept({j: x for j, x in network.accepted.items() if j < len(schema.columns)})
                return network
        raise UnreadableError(f"its final model, a {_name(parts.core)}, is not linear")

    def amount(self, transform: ColumnTransform, *, logarithm: bool) -> Score:
        number = transform.numeric()
        self._accept({number.column: number.preimage(ValueSet.between(0.0, np.inf))})
        given = replace(number.then(_logarithm), affine=False) if logarithm else number
        layer, output = Layer.of([[1.0]], 0.0, np.float64), Output(np.asarray)
        network = network_of([layer], [given], self._black_box, np.float64, output=output)
        self._accept(network.accepted)
        return Raw(network.first, 1)

    def _of_core(self, model: Any, inputs: Inputs, method: Method) -> list[Score]:
        reader, rows = reader_of(model), inputs.data[:_SAMPLE_ROWS]

        def seen(name: Method) -> Any:
            call = _core_interface(model).score if name == "predict_proba" else getattr(model, name)
            return cast(Any, call)(inputs.sample)

        if reader.network and not (reader.has_trees and reader.has_trees(model)):
            network = self._linear(model, inputs, self._black_box)
            self._accept(network.accepted)
            sums = [Raw(network.first, k) for k in range(network.n_classes)]
            return of_linear(network, sums, method, seen, rows)
        try:
            if reader.committee or not _has_formula(model):
                ensemble = _read_trees(Unwrapped([], [], model), inputs, depth=0)
                trees = _as_form(ensemble, len(self._black_box.schema.columns))
                scores = of_trees(ensemble, trees, method, seen, rows)
                self._accept(trees.accepted)
                self.gapless |= trees.gapless
                return scores
        except UnreadableError:
            if not _has_formula(model):
                raise
        require_known_parameters(model)
        assert reader.scores is not None
        return reader.scores(model, inputs, method, self)

    def _linear(self, model: Any, inputs: Inputs, black_box: BlackBox) -> Network:
        require_known_parameters(model)
        read, classes = reader_of(model).network, Classes(_core_interface(model).classes)
        assert read is not None
        network = read(model, inputs, replace(black_box, classes=classes))
        if network.layers:
            raise UnreadableError("it has hidden layers")
        return network

    def _accept(self, accepted: Mapping[int, ValueSet]) -> None:
        for column, values in accepted.items():
            self.accepted[column] = values & self.accepted.get(column, values)


def _logarithm(amounts: Floats) -> Floats:
    """Finite at 0, yet so low there that the exponential of any sum with it is 0."""
    return np.maximum(np.log(amounts), -1000.0)


def _read(
    parts: Unwrapped, inputs: Inputs, black_box: BlackBox, banded: Banded | None
) -> Trees | Network:
    reader, n_columns = reader_of(parts.core), len(black_box.schema.columns)
    given = inputs, black_box, banded
    rescaled = any(reader_of(wrapper).rescale for wrapper in parts.wrappers)

    def cutoffs(cuts: Floats) -> Cutoffs | Threshold | None:
        return parts.cutoffs(None if banded is None else Cutoffs.of(banded, cuts))

    own = cutoffs(np.array(() if banded is None else banded.cuts))
    if isinstance(own, Cutoffs) and own.probed and inputs.trials:
        inputs.trials.tried.update(dict.fromkeys(range(n_columns), np.empty(0)))
    if reader.network is None or (reader.has_trees and reader.has_trees(parts.core)):
        ensemble = _read_trees(parts, inputs, depth=0)

        def vote_at(cuts: Floats) -> Vote:
            found = cutoffs(cuts)
            assert found is not None
            return found.on_trees(ensemble).vote

        trees = _as_form(own.on_trees(ensemble) if own else ensemble, n_columns)
        trees = replace(trees, additive=not rescaled and is_plain_sum(ensemble))
        return replace(trees, vote_at=_Recut(vote_at, *given)) if banded else trees
    inputs = _reaching_core(parts, inputs)
    require_known_parameters(parts.core)
    uncut = (
        black_box if banded is None else replace(black_box, classes=Classes(banded._inner.classes))
    )
    network = replace(reader.network(parts.core, inputs, uncut), black_box=black_box)
    network = replace(network, additive=not rescaled and is_linear(network))

    def network_at(cuts: Floats) -> Network:
        found = cutoffs(cuts)
        assert found is not None
        return replace(found.on_network(network), network_at=_Recut(network_at, *given))

    if banded:
        return network_at(np.array(banded.cuts))
    return own.on_network(network) if own else network


@dataclass(eq=False)
class _Recut:
    """Places other cuts on a model. Links do not pickle, so a copy reads the model again."""

    place: Callable[[Floats], Any] | None
    inputs: Inputs
    black_box: BlackBox
    banded: Banded | None

    def __call__(self, cuts: Floats) -> Any:
        if self.place is None:
            form = _read(unwrap(unbanded(self.banded)), self.inputs, self.black_box, self.banded)
            self.place = form.vote_at if isinstance(form, Trees) else form.network_at
        assert self.place is not None
        return self.place(cuts)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"place": None}


def _read_trees(parts: Unwrapped, inputs: Inputs, depth: int) -> Ensemble:
    def read_member(member: Any, given: Inputs) -> Ensemble:
        if depth == MAX_NESTING:
            raise too_deep()
        nested = unwrap(member)
        ensemble, cutoffs = _read_trees(nested, given, depth + 1), nested.cutoffs()
        return cutoffs.on_trees(ensemble) if cutoffs else ensemble

    model, inputs = parts.core, _reaching_core(parts, inputs)
    reader = reader_of(model)
    if reader.trees or reader.committee:
        require_known_parameters(model)
    if reader.trees:
        return reader.trees(model, inputs)
    if reader.committee:
        return reader.committee(model, inputs, read_member)
    if depth:
        raise UnreadableError(f"its member {type(model).__name__} is not made of trees")
    raise UnreadableError("there is no reader for this kind of model")


def _as_form(ensemble: Ensemble, n_columns: int) -> Trees:
    splits = ensemble.splits
    if not np.isfinite(ensemble.vote.values[splits.column == LEAF]).all():
        raise UnreadableError("some of its leaves are not finite")
    tested = set(np.unique(splits.column).tolist())
    transforms = [
        transform.numeric() if j in tested else transform
        for j, transform in enumerate(ensemble.transforms)
    ]
    splits, accepted = pull_back(splits, transforms), accepted_values(transforms)
    trees = Trees(splits, ensemble.vote, n_columns, accepted)
    return replace(trees, partial=ensemble.partial, gapless=ensemble.gapless)
