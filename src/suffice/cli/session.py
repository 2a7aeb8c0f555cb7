"""The files that a command names: it opens those that it reads, and guards the one it writes."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import suffice
from suffice.cli import parsing
from suffice.cli.options import ExplainerFlags, InputFlags, TableFlags
from suffice.context.validation import open_context, warn_of_data
from suffice.engines.workspace import Workspace
from suffice.errors import InputError, option, summary
from suffice.files.header import ReadingOptions
from suffice.files.models import load_model
from suffice.files.paths import opening_bytes, quoted
from suffice.files.settings import is_settings, read_settings, read_titles
from suffice.files.stated_models import member_files
from suffice.files.tables import column_named, read_images, read_table
from suffice.questions import SPECS
from suffice.questions.spec import Limit, Model, Preference, Rows, Spec
from suffice.results.option_checks import whole_number
from suffice.results.question import Bounds, Costs, Distances, Names, Option, Row
from suffice.runtime.files import is_stream, write_text
from suffice.runtime.stdout import results
from suffice.weights.schemes import SCHEMES

_OWNERS = {"bins": "empirical", "background": "marginal", "marginals": "independent"}
"""The distribution that each of these options belongs to."""


def read_data(table: TableFlags, model: Any = None, path: Path | None = None) -> pd.DataFrame:
    """DATA, or another table read in the same way."""
    stated = asdict(reading_options(table))
    return read_table(path or table.data, model, categorical=table.categorical or (), **stated)


def by_name(data: Any) -> pd.DataFrame:
    """A label of several levels becomes text, as in an explainer. Images have no labels."""
    if not isinstance(data, pd.DataFrame):
        return pd.DataFrame()
    return data.set_axis(list(map(str, data.columns)), axis=1)


def reading_options(table: TableFlags) -> ReadingOptions:
    return ReadingOptions(table.decimal, table.header, table.encoding)


@dataclass(frozen=True)
class Session:
    inputs: InputFlags
    setting: ExplainerFlags

    @cached_property
    def settings(self) -> Mapping[str, Any]:
        """Flags add to these, and outrank them. MODEL may be the file, if that states a model."""
        filed = [spec for spec in SPECS.values() if spec.command and spec.command.in_settings]
        questions = {spec.name: spec.declared for spec in filed}
        model, path = self.inputs.model, self.inputs.settings
        own = read_settings(model, questions) if is_settings(model) else defaultdict(dict)
        if path is None or (given := read_settings(path, questions)) == own:
            return own
        if given["model"]:
            raise InputError(f"{quoted(path)} states a model. Pass that file as MODEL.")
        if any(section for name, section in own.items() if name != "model"):
            raise InputError(f"Both {quoted(model)} and {quoted(path)} hold settings. Keep one.")
        return given

    @cached_property
    def model(self) -> Any:
        return self.banded(self.inputs.model)

    def banded(self, path: Path) -> Any:
        """The model in a file, cut as the flags and the settings say."""
        model, bands = load_model(path, self.inputs.trust_pickle), self.inputs.bands
        typed = {
            "cuts": None if bands.cuts is None else parsing.numbers("--cuts", bands.cuts),
            "labels": None if bands.labels is None else parsing.names([bands.labels]),
            "of": bands.of,
        }
        cutting = self.settings["bands"] | {key: x for key, x in typed.items() if x is not None}
        if "cuts" in cutting:
            return suffice.Bands(model, **cutting)
        if cutting:
            raise InputError("--labels and --of say how the score is cut. Pass --cuts too.")
        return model

    @cached_property
    def data(self) -> Any:
        """A frame, or an array of images."""
        data = self.table(self.inputs.table.data)
        if self.inputs.label is None:
            return data
        names = by_name(data).columns
        return data.loc[:, names != column_named(self.inputs.label, list(names))]

    @cached_property
    def by_name(self) -> pd.DataFrame:
        """DATA, under the names by which options know its columns."""
        return by_name(self.data)

    @cached_property
    def context(self) -> Workspace:
        context = open_context(Workspace, self.model, self.data, **self.explainer_options)
        warn_of_data(context)
        return context

    @cached_property
    def explainer_options(self) -> dict[str, Any]:
        flags, filed = self.setting, self.settings
        if flags.domain and self.by_name.empty:  # Images have one range for every pixel.
            domain: Any = parsing.numbers("--domain", ",".join(flags.domain).replace(":", ","))
        else:
            domain = filed["domain"] | parsing.domain(flags.domain, self.by_name)
        return {
            "distribution": self._distribution(),
            "domain": domain or None,
            "patch": next(n for n in (flags.patch, filed.get("patch"), 1) if n is not None),
            "groups": filed["groups"] | parsing.groups(flags.groups, list(self.by_name.columns)),
            "constraints": [*filed["constraints"], *(flags.constraints or ())],
            "derived": filed["derived"] | parsing.derived(flags.derived),
            **self.titles,
            "random_state": self.setting.random_state,
            "n_threads": self.setting.n_threads,
        }

    @cached_property
    def titles(self) -> dict[str, Any]:
        path, filed = self.setting.feature_titles, self.settings
        titles = {} if path is None else read_titles(path, self.inputs.table.encoding)
        return {
            "feature_titles": filed["feature_titles"] | titles or None,
            "class_titles": filed["class_titles"] or None,
        }

    @property
    def names(self) -> list[str]:
        """All that an option may name: columns and groups."""
        return [*self.by_name.columns, *self.explainer_options["groups"]]

    def options(self, spec: Spec[Any], flags: Mapping[str, Any]) -> dict[str, Any]:
        """What a question's flags say, over what the settings do."""
        options = {"time_limit": parsing.seconds(flags["time_limit"])}
        filed = self.settings.get(spec.name, {})
        for name, declared in spec.declared.items():
            typed = self.read(declared, flags[name])
            if name in filed:
                options[name] = declared.merged(filed[name], typed)
            elif typed is not None or name not in spec.defaults:
                options[name] = typed
        return options

    def read(self, declared: Option, given: Any) -> Any:
        """What was typed for an option, as its type says."""
        flag = f"--{declared.name}"
        readers: dict[Any, Callable[[], Any]] = {
            Names: lambda: tuple(parsing.names(given, self.names)),
            Names | None: lambda: tuple(parsing.names(given, self.names)),
            Costs: lambda: parsing.weights(flag, given, self.names),
            Distances: lambda: parsing.distances(given),
            Bounds: lambda: parsing.domain(given, self.by_name, flag),
            Limit: lambda: parsing.count_or_none(flag, given),
            Preference: lambda: self.preference(given),
            Row: lambda: self._other_row(given),
            Rows: lambda: self.table(given),
            Model: lambda: self.banded(given),
        }
        if declared.type not in readers:
            return given
        return declared.default if given is None else readers[declared.type]()

    def preference(self, given: list[str] | None) -> Any:
        return parsing.preference(given, self.names, ["smallest", *SCHEMES])

    def rows(self, positions: list[int]) -> Any:
        for position in positions:
            if not 0 <= position < len(self.data):
                raise InputError(
                    f"--row is {position}, but {quoted(self.inputs.table.data)} has rows 0 to "
                    f"{len(self.data) - 1}. Rows count from 0, below the header."
                )
        return self.data.take(positions, axis=0)

    def row(self, position: int | None) -> Any:
        return None if position is None else self.rows([position])

    def table(self, path: Path) -> Any:
        images = read_images(path)
        return read_data(self.inputs.table, self.model, path) if images is None else images

    def studied(self, positions: list[int] | None, file: Path | None, sample: int) -> Any:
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

    def _other_row(self, given: str) -> Path | dict[Any, Any]:
        """A row of DATA by its number, or a file, which a batch reads along with its rows."""
        self.context.require_table("A second row")
        return self.rows([int(given)]).to_dict("records")[0] if given.isdecimal() else Path(given)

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
            saved = {
                name: dict(odds)
                for name, odds in json.loads(file.read_bytes(), parse_int=float).items()
            }
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(
                f"{quoted(file)} does not hold marginals ({summary(error)}). "
                'Write JSON such as {"housing": {"own": 0.7, "rent": 0.3}}.'
            ) from error
        marginals = {}
        for name, odds in saved.items():
            column = parsing.column_of(self.by_name, name)
            values = [parsing.value_of(column, str(text), "--marginals") for text in odds]
            marginals[name] = dict(zip(values, odds.values(), strict=True))
        return marginals


def open_session(
    inputs: InputFlags, setting: ExplainerFlags, output: Path | None, *others: Path | None
) -> Session:
    sources = (inputs.model, inputs.table.data, setting.background, setting.marginals, *others)
    members = member_files(inputs.model)
    check_destination(output, *sources, *members, inputs.settings, setting.feature_titles)
    return Session(inputs, setting)


def check_destination(output: Path | None, *sources: Path | None) -> None:
    """Refuse, before the work, a file that cannot be written or that the command reads."""
    if output is None or is_stream(output):
        return
    folder = output.resolve().parent
    if output.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(
            f"Cannot write {quoted(output)}. Name a file in a folder that exists and is writable."
        )
    for source in sources:
        if source is not None and source.exists() and output.exists() and output.samefile(source):
            raise InputError(f"-o would overwrite the input {quoted(source)}. Name another file.")


def emit(text: str, output: Path | None = None) -> None:
    if output is None:
        print(text, file=results(), flush=True)
    elif is_stream(output):
        output.write_text(f"{text}\n", encoding="utf-8")
    else:
        write_text(output, f"{text}\n")
