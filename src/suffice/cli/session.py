"""Opens the files that a command names, and builds what explains them."""

import json
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import suffice
from suffice.cli import parsing
from suffice.cli.options import ExplainerFlags, InputFlags, TableFlags
from suffice.cli.output import check_destination
from suffice.errors import InputError, option, summary
from suffice.files.header import ReadingOptions
from suffice.files.models import load_model
from suffice.files.paths import opening_bytes, quoted
from suffice.files.tables import column_named, read_table
from suffice.results.option_checks import whole_number
from suffice.weights.schemes import SCHEMES

_OWNERS = {"bins": "empirical", "background": "marginal", "marginals": "independent"}
"""The distribution that each of these options belongs to."""


def read_data(table: TableFlags, model: Any = None, path: Path | None = None) -> pd.DataFrame:
    """DATA, or another table read in the same way."""
    stated = asdict(reading_options(table))
    return read_table(path or table.data, model, categorical=table.categorical or (), **stated)


def reading_options(table: TableFlags) -> ReadingOptions:
    return ReadingOptions(table.decimal, table.header, table.encoding)


@dataclass(frozen=True)
class Session:
    inputs: InputFlags
    setting: ExplainerFlags

    @cached_property
    def model(self) -> Any:
        model, bands = load_model(self.inputs.model, self.inputs.trust_pickle), self.inputs.bands
        if bands.cuts is not None:
            labels = None if bands.labels is None else parsing.names([bands.labels])
            return suffice.Bands(model, parsing.numbers("--cuts", bands.cuts), labels, bands.of)
        if bands.labels is not None or bands.of is not None:
            raise InputError("--labels and --of say how the score is cut. Pass --cuts too.")
        return model

    @cached_property
    def data(self) -> pd.DataFrame:
        data = read_data(self.inputs.table, self.model)
        if self.inputs.label is None:
            return data
        return data.drop(columns=column_named(self.inputs.label, list(data.columns)))

    @cached_property
    def explainer(self) -> Any:
        return suffice.Explainer(self.model, self.data, **self.explainer_options)

    @cached_property
    def explainer_options(self) -> dict[str, Any]:
        return {
            "distribution": self._distribution(),
            "domain": parsing.domain(self.setting.domain, self.data),
            "groups": parsing.groups(self.setting.groups, list(self.data.columns)),
            "random_state": self.setting.random_state,
            "n_threads": self.setting.n_threads,
        }

    @property
    def names(self) -> list[str]:
        """All that an option may name: columns and groups."""
        return [*self.data.columns, *self.explainer_options["groups"]]

    def preference(self, given: list[str] | None) -> Any:
        return parsing.preference(given, self.names, ["smallest", *SCHEMES])

    def rows(self, positions: list[int]) -> pd.DataFrame:
        for position in positions:
            if not 0 <= position < len(self.data):
                raise InputError(
                    f"--row is {position}, but {quoted(self.inputs.table.data)} has rows 0 to "
                    f"{len(self.data) - 1}. Rows count from 0, below the header."
                )
        return self.data.iloc[positions]

    def row(self, position: int | None) -> pd.DataFrame | None:
        return None if position is None else self.rows([position])

    def table(self, path: Path) -> pd.DataFrame:
        return read_data(self.inputs.table, self.model, path)

    def studied(self, positions: list[int] | None, file: Path | None, sample: int) -> pd.DataFrame:
        """The rows at these positions, or those of the file, or else a sample of DATA."""
        if positions and file is not None:
            raise InputError("--row names rows of DATA, and --rows a file of rows. Pass only one.")
        if file is not None:
            return self.table(file)
        if positions:
            return self.rows(positions)
        seed = whole_number(option("random_state"), self.setting.random_state, least=0)
        order = np.random.default_rng(seed).permutation(len(self.data))
        return self.rows(sorted(order[: whole_number("--sample", sample, least=1)].tolist()))

    def _distribution(self) -> Any:
        setting = self.setting
        for name, owner in _OWNERS.items():
            if getattr(setting, name) is not None and setting.distribution != owner:
                raise InputError(f"--{name} belongs to --distribution {owner}. Pass that too.")
        if setting.bins is not None:
            return suffice.Empirical(bins=parsing.count_or_none("--bins", setting.bins))
        if setting.background is not None:
            return suffice.Marginal(background=self.table(setting.background))
        if setting.marginals is not None:
            return suffice.Independent(marginals=self._marginals(setting.marginals))
        return setting.distribution

    def _marginals(self, path: Path) -> dict[str, dict[Any, float]]:
        file, _ = opening_bytes(path, "marginals")
        try:
            saved = {name: dict(odds) for name, odds in json.loads(file.read_bytes()).items()}
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(
                f"{quoted(file)} does not hold marginals ({summary(error)}). "
                'Write JSON such as {"housing": {"own": 0.7, "rent": 0.3}}.'
            ) from error
        marginals = {}
        for name, odds in saved.items():
            column = parsing.column_of(self.data, name)
            values = [parsing.value_of(column, str(text), "--marginals") for text in odds]
            marginals[name] = dict(zip(values, odds.values(), strict=True))
        return marginals


def open_session(
    inputs: InputFlags, setting: ExplainerFlags, output: Path | None, other: Path | None = None
) -> Session:
    sources = (inputs.model, inputs.table.data, setting.background, setting.marginals, other)
    check_destination(output, *sources)
    return Session(inputs, setting)
