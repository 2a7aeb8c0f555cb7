"""Where category_encoders, feature-engine and optbinning keep the levels that their steps know."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from suffice.readers.interface import package_of


class KnownColumns(NamedTuple):
    """By the name of a step's input."""

    levels: Mapping[Any, Iterable[Any]]
    replaced: Iterable[Any] | None
    """The inputs whose values do not come out again under the same name. None for all."""
    fills: Mapping[Any, Any]
    """What it puts in place of the missing or rare values of the others."""


def known_columns(step: Any) -> KnownColumns:
    """For a step that the table of readers lists for one of these libraries."""
    package, name = package_of(type(step)), type(step).__name__
    if package == "category_encoders":
        encoder = step.encoder_list[0] if name == "SummaryEncoder" else step
        return KnownColumns(_encoded_levels(encoder), step.cols, {})
    if package == "optbinning":
        return KnownColumns(_binned_levels(step), None, {})
    levels = getattr(step, "encoder_dict_", {})
    if name == "RareLabelEncoder":
        return KnownColumns(levels, (), dict.fromkeys(levels, step.replace_with))
    if name == "CategoricalImputer" and step.imputation_method == "missing":
        return KnownColumns({}, (), step.imputer_dict_)
    keeps = name in ("CategoricalImputer", "AddMissingIndicator", "DropFeatures")
    return KnownColumns(levels, () if keeps else step.variables_, {})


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
