"""A CatBoost model's columns, cut into cells, and its tests as tables over those cells."""

import json
import math
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from suffice.errors import listed
from suffice.readers.ensemble import Inputs
from suffice.readers.interface import UnreadableError
from suffice.readers.known import require_known
from suffice.readers.tensors import Axis, NominalAxis, OrderedAxis
from suffice.readers.transforms import ColumnTransform
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.schema.floats import float32_cut

# JOINED
# What CatBoost computes but does not expose, asked of small models made for the purpose.


Json: TypeAlias = dict[str, Any]

_DEEPEST = 12
_EMPTY_BUCKET = str(2**64 - 1)
"""A key that the export lists, although it stands for nothing."""
_SPARE_TYPE = "FeatureFreq"


def hash_positions(levels: Sequence[Any], hashes: list[int]) -> Ints:
    """Where the hash of each level is among `hashes`, from 1; 0 if it is not."""
    stumps = [_stump(position, position + 1) for position in range(len(hashes))]
    feature = {"feature_index": 0, "flat_feature_index": 0, "values": hashes}
    finder = _model({"categorical_features": [feature]}, stumps)
    found = finder.predict(np.array(levels, dtype=object)[:, None], thread_count=1)
    return np.asarray(found, dtype=np.int64)


def statistic_tests(
    tests: Sequence[tuple[Json, float]], tables: Json, levels: Sequence[Sequence[Any]], n_bits: int
) -> tuple[Bools, bool]:
    """Whether each statistic exceeds its border, at every combination of levels and bits.

    The statistics share one combination: some categories, then some tests, each of which is hashed
    as a bit. Also tells whether every combination that their `tables` hold was among those tried.
    """
    elements: list[Json] = [
        {"combination_element": "cat_feature_value", "cat_feature_index": j}
        for j in range(len(levels))
    ]
    elements += [
        {"combination_element": "float_feature", "float_feature_index": j, "border": 0.5}
        for j in range(n_bits)
    ]
    own = {ctr["ctr_type"]: _without_empty(tables[ctr["identifier"]]) for ctr, _ in tests}
    keys = {key for table in own.values() for key in table["hash_map"][:: table["hash_stride"]]}
    # One more statistic counts 1 for every known combination.
    ones = [part for key in sorted(keys) for part in (key, 1)]
    own[_SPARE_TYPE] = {"hash_map": ones, "hash_stride": 2, "counter_denominator": 1}
    is_known = {"ctr_type": _SPARE_TYPE, "prior_numerator": 0, "prior_denomerator": 0}
    tests = [*tests, (is_known | {"scale": 1, "shift": 0, "target_border_idx": 0}, 0.5)]
    features = {
        "categorical_features": [
            {"feature_index": j, "flat_feature_index": j} for j in range(len(levels))
        ],
        "float_features": [_bit(j, len(levels) + j) for j in range(n_bits)],
        "ctrs": [ctr | {"elements": elements, "borders": [border]} for ctr, border in tests],
    }
    data = {json.dumps({"identifier": elements, "type": kind}): own[kind] for kind in own}
    finder = _model(features, [_stump(n_bits + j, 1) for j in range(len(tests))], ctr_data=data)
    axes = [np.array(values, dtype=object) for values in (*levels, *[(0.0, 1.0)] * n_bits)]
    rows = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    found = finder.calc_leaf_indexes(rows.reshape(-1, len(axes)), thread_count=1).T == 1
    return found[:-1].reshape(-1, *rows.shape[:-1]), int(found[-1].sum()) >= len(keys)


def exponential(values: Floats) -> Floats:
    """CatBoost's own, whose last bits differ from NumPy's. Each value becomes a leaf of a tree."""
    if len(values) > 2**_DEEPEST:
        return np.concatenate([exponential(half) for half in np.array_split(values, 2)])
    depth = max(1, (len(values) - 1).bit_length())
    tree = {"leaf_values": [0] * 2**depth, "splits": [{"split_index": j} for j in range(depth)]}
    finder = _model({"float_features": [_bit(j, j) for j in range(depth)]}, [tree])
    finder.set_leaf_values(np.resize(values, 2**depth))  # Not through text, which may round them.
    rows = np.arange(2**depth)[:, None] >> np.arange(depth) & 1
    found = finder.predict(rows, prediction_type="Exponent", thread_count=1)
    return np.asarray(found[: len(values)])


def _without_empty(table: Json) -> Json:
    flat, stride = table["hash_map"], table["hash_stride"]
    entries = (flat[i : i + stride] for i in range(0, len(flat), stride))
    return table | {
        "hash_map": [x for entry in entries if entry[0] != _EMPTY_BUCKET for x in entry]
    }


def _bit(index: int, position: int) -> Json:
    place = {"feature_index": index, "flat_feature_index": position}
    return place | {"borders": [0.5], "has_nans": False, "nan_value_treatment": "AsIs"}


def _stump(split_index: int, value: int) -> Json:
    return {"leaf_values": [0, value], "splits": [{"split_index": split_index}]}


def _model(features: Json, trees: list[Json], **others: Json) -> Any:
    import catboost

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        saved = {"features_info": features, "oblivious_trees": trees, **others}
        path.write_text(json.dumps(saved), "utf-8")
        return catboost.CatBoost().load_model(str(path), format="json")


# JOINED
# A CatBoost model's columns, cut into cells, and its tests as tables over those cells.


MAX_COMBINATIONS = 4_000_000
"""Of levels: in all the statistics together, and in any one tree."""

_SMALL_NUMBERS = range(-1, 1000)
_UNSEEN = "a level that no model knows, 7c1e0b5f"
_FEATURE_FIELDS = (
    "feature_id feature_index flat_feature_index borders has_nans nan_value_treatment values"
)
_STATISTIC_FIELDS = (
    "borders ctr_type elements identifier prior_denomerator prior_numerator scale shift "
    "target_border_idx"
)
_ELEMENTS = "cat_feature_value float_feature cat_feature_exact_value"


class SplitTable(NamedTuple):
    """Whether a test holds. Each axis of the table follows from the cell of one column."""

    holds: Bools
    places: list[tuple[int, list[int]]]
    """For each axis, the column, and the place on the axis of each of its cells."""


class ColumnCells:
    """By the position of a column, how it reaches the trees and which values they tell apart."""

    def __init__(self, features: Json, inputs: Inputs) -> None:
        self.numeric = {f["feature_index"]: f for f in features.get("float_features", ())}
        self.categorical = {f["feature_index"]: f for f in features.get("categorical_features", ())}
        described = [*self.numeric.values(), *self.categorical.values()]
        require_known("feature field", set().union(*described), _FEATURE_FIELDS)
        treatments = (each["nan_value_treatment"] for each in self.numeric.values())
        require_known("nan_value_treatment", treatments, "AsIs AsTrue AsFalse")
        self.transforms = list(inputs.transforms)
        self.values: dict[int, Floats] = {}
        """For each cell, its code or, in a numeric column, its upper border."""
        self._features, self._inputs = features, inputs
        self._missing_last: dict[int, bool] = {}
        self._levels: dict[int, list[Any]] = {}
        for feature in self.numeric.values():
            column, borders = feature["flat_feature_index"], feature["borders"] or []
            self.values[column] = np.array([*borders, np.inf], np.float32).astype(np.float64)
            self._missing_last[column] = feature["nan_value_treatment"] == "AsTrue"
        for feature in self.categorical.values():
            if hashes := feature.get("values"):
                column = feature["flat_feature_index"]
                self.transforms[column] = _hashed(self.transforms[column], hashes, inputs)
                self.values[column] = np.array([*hashes, np.nan])

    def axis(self, column: int, groups: Sequence[list[int]]) -> Axis:
        """One whose cells are these groups of the column's, which in a numeric one are runs."""
        values = self.values[column]
        if column not in self._missing_last:
            return NominalAxis(column, [values[cells].tolist() for cells in groups])
        borders = values[[cells[-1] for cells in groups]]
        missing = len(groups) - 1 if self._missing_last[column] else 0
        return OrderedAxis(column, float32_cut(borders), borders, missing)

    def plain_table(self, test: Json) -> SplitTable:
        return SplitTable(np.array([False, True]), [self._bit(test)])

    def statistic_tables(self, tests: Mapping[int, Json], tables: Json) -> dict[int, SplitTable]:
        """For those of `tests` that are on target statistics, by their numbers."""
        combinations: dict[str, dict[int, tuple[Json, float]]] = {}
        for number, (ctr, border) in self._statistics(tests).items():
            combinations.setdefault(str(ctr["elements"]), {})[number] = ctr, border
        work = []
        for members in combinations.values():
            elements = next(iter(members.values()))[0]["elements"]
            require_known("element", (each["combination_element"] for each in elements), _ELEMENTS)
            whole = [
                each for each in elements if each["combination_element"] == "cat_feature_value"
            ]
            bits = [self._bit(each) for each in elements if each not in whole]
            work.append(([self._counted(each) for each in whole], bits, members))
        sizes = [math.prod(len(self._levels[j]) for j in c) << len(bits) for c, bits, _ in work]
        if sum(sizes) > MAX_COMBINATIONS:
            raise too_combined(f"{MAX_COMBINATIONS:,} combinations of levels")
        found = {}
        for columns, bits, members in sorted(work, key=lambda each: len(each[0])):
            levels = [self._levels[column] for column in columns]
            holds, complete = statistic_tests(list(members.values()), tables, levels, len(bits))
            if not complete:
                raise _lacking([self.transforms[column] for column in columns], "knows")
            for number, table in zip(members, holds, strict=True):
                places = [(column, _first_alike(table, j)) for j, column in enumerate(columns)]
                found[number] = SplitTable(table, places + bits)
        return found

    def _statistics(self, tests: Mapping[int, Json]) -> dict[int, tuple[Json, float]]:
        """Tests are numbered through the borders, then the hashes, then the statistics' borders."""
        first = sum(len(each["borders"] or ()) for each in self.numeric.values())
        first += sum(len(each.get("values") or ()) for each in self.categorical.values())
        every = [(ctr, x) for ctr in self._features.get("ctrs", ()) for x in ctr["borders"]]
        found = {}
        for number, test in tests.items():
            if test["split_type"] == "OnlineCtr":
                ctr, border = found[number] = every[number - first]
                require_known("statistic field", ctr, _STATISTIC_FIELDS)
                require_known("ctr_type", [ctr["ctr_type"]], "Borders Buckets Counter")
                if number < first or border != test["border"]:
                    raise UnreadableError("its tests are not numbered in the usual order")
        return found

    def _bit(self, test: Json) -> tuple[int, list[int]]:
        """The column of a border or of a one-hot test, and whether it holds in each cell."""
        if "border" in test:
            column = self.numeric[test["float_feature_index"]]["flat_feature_index"]
            holds = self.values[column] > float(np.float32(test["border"]))
        else:
            column = self.categorical[test["cat_feature_index"]]["flat_feature_index"]
            holds = self.values[column] == test["value"]
        return column, holds.astype(int).tolist()

    def _counted(self, element: Json) -> int:
        """The column of a category that has statistics, with its levels numbered."""
        column: int = self.categorical[element["cat_feature_index"]]["flat_feature_index"]
        if column in self._levels:
            return column
        transform = self.transforms[column]
        if column in self.values:
            raise UnreadableError(f"column {transform.source.name!r} is both one-hot and counted")
        given = transform.levels or _whole_numbers(transform, self._inputs.data)
        distinct = {str(level): level for level in given}  # The text is what is hashed.
        codes = {text: float(code) for code, text in enumerate(distinct)}
        self.transforms[column] = transform.recoded({x: codes[str(x)] for x in given}, np.nan)
        others = transform.levels is None
        self._levels[column] = [*distinct.values(), *[_UNSEEN] * others]
        self.values[column] = np.array([*codes.values(), *[np.nan] * others])
        return column


def too_combined(limit: str) -> UnreadableError:
    return UnreadableError(
        f"its target statistics on several columns at once take over {limit} (fit it with "
        "max_ctr_complexity=1)"
    )


def _first_alike(table: Bools, axis: int) -> list[int]:
    """For each place on the axis, the first at which the table is the same."""
    first: dict[bytes, int] = {}
    return [first.setdefault(part.tobytes(), i) for i, part in enumerate(table.swapaxes(0, axis))]


def _hashed(transform: ColumnTransform, hashes: list[int], inputs: Inputs) -> ColumnTransform:
    """The input's hash where it is one of `hashes`, else missing."""
    levels = transform.levels
    if levels is None:
        levels = tuple(sorted({*_SMALL_NUMBERS, *_whole_numbers(transform, inputs.data)}))
    found = hash_positions(levels, hashes)
    codes = {level: float(hashes[n - 1]) for level, n in zip(levels, found, strict=True) if n}
    settled = inputs.levels_settled and transform.levels is not None
    if len(set(codes.values())) < len(hashes) and not settled:
        raise _lacking([transform], "tests")
    return transform.recoded(codes, np.nan)


def _whole_numbers(transform: ColumnTransform, data: Floats) -> list[int]:
    """The categories in the data of an input of integers."""
    seen = transform.apply(np.unique(data[:, transform.column]))
    return sorted(set(map(int, seen[np.isfinite(seen)])))


def _lacking(transforms: Sequence[ColumnTransform], verb: str) -> UnreadableError:
    names = listed([transform.source.name for transform in transforms])
    return UnreadableError(
        f"it keeps only hashes of the categories of column{'s' * (len(transforms) > 1)} {names}, "
        f"and the data lacks some of those that it {verb} (add rows that hold them)"
    )
