"""The categories that a pipeline's encoders and model know, traced back to the user's columns."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sklearn.feature_selection import SelectorMixin
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder

from suffice.readers.functions import is_identity
from suffice.readers.interface import Interface, package_of
from suffice.readers.pipelines.declared import Columnwise
from suffice.readers.pipelines.transformers import filled_inputs
from suffice.readers.pipelines.walk import branches_of, in_sequence
from suffice.readers.scikit.estimators import columns_of
from suffice.readers.scikit.wrappers import ScorecardBinning
from suffice.readers.table import is_tabulated
from suffice.readers.transforms import levels_in
from suffice.runtime.scalars import is_missing, plain

_Found = dict[int | str, dict[Any, None]]


class _Origin(NamedTuple):
    column: int | str
    name: str | None
    fills: tuple[Any, ...] = ()
    """Constants that imputers put in, which an encoder knows but the user's data does not hold."""


_Origins = dict[int, _Origin]
"""For the columns of a table that still hold the user's own values, whose they are."""


def known_levels(steps: Sequence[Any], core: Interface) -> dict[str | int, tuple[Any, ...]]:
    """By position or name, the categories of the user's columns. Any step may be in `steps`."""
    parts = in_sequence(list(steps))
    if not parts:
        return dict(core.levels)
    found: _Found = {}
    origins = _trace(parts, _user_columns(parts[0]), found)
    for position, origin in origins.items():
        if position in core.levels:
            _note(origin, core.levels[position], found)
    return {column: tuple(levels) for column, levels in found.items()}


def _user_columns(first: Any) -> _Origins:
    first = _unmarked(first)
    if hasattr(first, "variable_names"):  # optbinning takes columns by name, in any order.
        return {j: _Origin(name, name) for j, name in enumerate(first.variable_names)}
    names, width = columns_of(first)
    return {j: _Origin(j, names[j] if names else None) for j in range(width or 0)}


def _unmarked(step: Any) -> Any:
    if isinstance(step, ScorecardBinning):
        return step.process
    return step.step if isinstance(step, Columnwise) else step


def _note(origin: _Origin, levels: Iterable[Any], found: _Found) -> None:
    own = [level for level in levels if not is_missing(level) and level not in origin.fills]
    found.setdefault(origin.column, {}).update(dict.fromkeys(own))


def _trace(steps: Any, origins: _Origins, found: _Found) -> _Origins:
    for step in in_sequence(steps):
        if not origins:
            break
        if _unmarked(step) is not step:
            origins = _trace(_unmarked(step), origins, found)
            continue
        if is_tabulated(step):
            origins = _through_tabulated(step, origins, found)
            continue
        if isinstance(step, (OneHotEncoder, OrdinalEncoder, TargetEncoder)):
            for position, origin in origins.items():
                _note(origin, levels_in(step.categories_[position]), found)
        origins = _through_branches(step, origins, found) or _through(step, origins)
    return origins


def _through_tabulated(step: Any, origins: _Origins, found: _Found) -> _Origins:
    known, kept = _known_columns(step), {}
    names = getattr(step, "feature_names_in_", None)
    for position, origin in origins.items():
        name = origin.name if names is None else names[position]
        if name in known.levels:
            _note(origin, map(plain, known.levels[name]), found)
        if name in known.fills:
            origin = origin._replace(fills=(*origin.fills, known.fills[name]))
        if known.replaced is not None and name not in known.replaced:
            kept[name] = origin
    outputs = step.get_feature_names_out() if kept else ()
    return {position: kept[name] for position, name in enumerate(outputs) if name in kept}


def _through_branches(step: Any, origins: _Origins, found: _Found) -> _Origins:
    joined: _Origins = {}
    start: int | None = 0
    for branch in branches_of(step) or ():
        inputs = origins if branch.inputs is None else _taken(origins, branch.inputs)
        outputs = _trace(branch.step, inputs, found)
        if hasattr(step, "output_indices_"):
            start = step.output_indices_[branch.name].start
        if start is not None:
            joined.update({start + position: origin for position, origin in outputs.items()})
            width = _n_outputs(branch.step, getattr(step, "n_features_in_", None))
            start = None if width is None else start + width
    return joined


def _n_outputs(steps: Any, n_inputs: int | None) -> int | None:
    """None if the steps do not tell."""
    for step in reversed(in_sequence(steps)):
        if hasattr(step, "output_indices_"):
            return int(max(outputs.stop for outputs in step.output_indices_.values()))
        if not (isinstance(step, FunctionTransformer) and is_identity(step)):
            try:
                return len(step.get_feature_names_out())
            except (AttributeError, ValueError):
                return None
        n_inputs = getattr(step, "n_features_in_", n_inputs)
    return n_inputs


def _through(step: Any, origins: _Origins) -> _Origins:
    if isinstance(step, SimpleImputer):
        if step.strategy == "constant":
            origins = {
                position: origin._replace(fills=(*origin.fills, step.statistics_[position]))
                for position, origin in origins.items()
            }
        return _taken(origins, filled_inputs(step))
    if isinstance(step, SelectorMixin):
        return _taken(origins, step.get_support(indices=True).tolist())
    return origins if isinstance(step, FunctionTransformer) and is_identity(step) else {}


def _taken(origins: _Origins, inputs: Sequence[int]) -> _Origins:
    return {new: origins[old] for new, old in enumerate(inputs) if old in origins}


class _KnownColumns(NamedTuple):
    """What a step of category_encoders, feature-engine or optbinning knows, by input name."""

    levels: Mapping[Any, Iterable[Any]]
    replaced: Iterable[Any] | None
    """The inputs whose values do not come out again under the same name. None for all."""
    fills: Mapping[Any, Any]
    """What it puts in place of the missing or rare values of the others."""


def _known_columns(step: Any) -> _KnownColumns:
    """For a step that the table of readers lists for one of these libraries."""
    package, name = package_of(type(step)), type(step).__name__
    if package == "category_encoders":
        encoder = step.encoder_list[0] if name == "SummaryEncoder" else step
        return _KnownColumns(_encoded_levels(encoder), step.cols, {})
    if package == "optbinning":
        return _KnownColumns(_binned_levels(step), None, {})
    levels = getattr(step, "encoder_dict_", {})
    if name == "RareLabelEncoder":
        return _KnownColumns(levels, (), dict.fromkeys(levels, step.replace_with))
    if name == "CategoricalImputer" and step.imputation_method == "missing":
        return _KnownColumns({}, (), step.imputer_dict_)
    keeps = name in ("CategoricalImputer", "AddMissingIndicator", "DropFeatures")
    return _KnownColumns(levels, () if keeps else step.variables_, {})


def _encoded_levels(encoder: Any) -> dict[Any, list[Any]]:
    # Most hold an ordinal encoder, and key their own mapping by its codes.
    mapping = (getattr(encoder, "ordinal_encoder", None) or encoder).mapping
    if not isinstance(mapping, Mapping):
        mapping = {entry["col"]: entry["mapping"] for entry in mapping}
    levels = {name: list(getattr(table, "index", table)) for name, table in mapping.items()}
    for name, groups in getattr(encoder, "min_group_lumping_", {}).items():
        made_up = set(groups.values())
        levels[name] = [*(level for level in levels[name] if level not in made_up), *groups]
    return levels


def _binned_levels(process: Any) -> dict[Any, list[Any]]:
    binnings = {name: process.get_binned_variable(name) for name in process.get_support(names=True)}
    return {
        name: [level for group in binning.splits for level in group]
        for name, binning in binnings.items()
        if getattr(binning, "dtype", None) == "categorical"
    }
