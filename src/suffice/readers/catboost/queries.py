"""What CatBoost computes but does not expose, asked of small models made for the purpose."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from suffice.runtime.arrays import Bools, Floats, Ints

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
