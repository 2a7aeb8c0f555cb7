"""Every use of a dependency's private API, so that an upgrade can break only this file.

Those of Numba are in `compiler`.

Libraries are imported on use: most take long to import, and many are optional.
"""

import importlib
import sys
from collections.abc import Callable, Sequence
from typing import IO, Any

# scikit-learn

DECIDING_METHODS = ("_decision_function", "_predict_proba_lr", "_forward_pass_fast", "_raw_predict")
"""Those through which a `predict` reaches its label."""
OUTPUT_CONFIG = "_sklearn_output_config"
"""The attribute in which a transformer keeps what `set_output` was told."""
INNER_SCALER = "_scaler"
"""The attribute in which a `PowerTransformer` keeps its `StandardScaler`."""


def branch_inputs(column_transformer: Any, name: str) -> Any:
    return column_transformer._transformer_to_input_indices[name]


def calibrator_input(member: Any) -> tuple[str, Callable[[Any], Any]]:
    """The method whose output a calibrated classifier takes, and what it first does to it.

    From 1.10, scikit-learn prefers probabilities, and gives their logits to a sigmoid.
    """
    from sklearn import calibration

    order = getattr(calibration, "_CLASSIFIER_RESPONSE_METHODS", None)
    methods = order or ("decision_function", "predict_proba")
    method = next(name for name in methods if hasattr(member.estimator, name))
    if order is None:
        return method, lambda scores: scores
    return method, lambda scores: calibration._ensure_logits(scores, method, member.method)[:, 0]


def calibrates_logits() -> bool:
    """Whether a calibrator other than an isotonic one takes the logits of probabilities."""
    from sklearn import calibration

    return hasattr(calibration, "_ensure_logits")


def take_columns(table: Any, positions: Sequence[int]) -> Any:
    from sklearn.utils import _safe_indexing

    return _safe_indexing(table, list(positions), axis=1)


def fill_dtype(imputer: Any, default: Any) -> Any:
    return getattr(imputer, "_fill_dtype", default)


def label_binarizer(classifier: Any) -> Any:
    return getattr(classifier, "_label_binarizer", getattr(classifier, "label_binarizer_", None))


def tuned_positive_label(tuned_threshold: Any) -> Any:
    return tuned_threshold._curve_scorer._get_pos_label()


def category_preprocessor(tree_model: Any) -> Any:
    return getattr(tree_model, "_preprocessor", None)


def initial_scores(boosting: Any, rows: Any) -> Any:
    return boosting._raw_predict_init(rows)


def probability_link(boosting: Any) -> Any:
    return boosting._loss.predict_proba


def loss_link(model: Any) -> Any:
    """Of a boosted or a generalised linear model. Its `inverse` gives the prediction."""
    return (model._base_loss if hasattr(model, "_base_loss") else model._loss).link


def isolation_path_lengths(forest: Any) -> tuple[Any, float]:
    """What each node of each tree in turn adds as a leaf, and what a tree adds on average."""
    import numpy as np
    from sklearn.ensemble._iforest import _average_path_length

    depths = np.concatenate(forest._decision_path_lengths)
    lengths = depths + np.concatenate(forest._average_path_length_per_tree) - 1.0
    return lengths, float(_average_path_length([forest._max_samples])[0])


def histogram_trees(boosting: Any) -> list[Any]:
    """Of all iterations in turn; none before fitting."""
    return [tree for iteration in getattr(boosting, "_predictors", ()) for tree in iteration]


def histogram_baseline(boosting: Any) -> Any:
    return boosting._baseline_prediction.ravel()


def histogram_categoricals(boosting: Any) -> Any:
    """Which inputs are categorical, in the order in which its trees number them."""
    return boosting._bin_mapper.is_categorical_


def adaboost_probabilities(adaboost: Any, decisions: Any) -> Any:
    return adaboost._compute_proba_from_decision(decisions, 2)


def bagging_job_ends(bagging: Any) -> Any:
    """For each of the jobs among which it shares its members, the member after its last."""
    from sklearn.ensemble._base import _partition_estimators

    return _partition_estimators(bagging.n_estimators, bagging.n_jobs)[2][1:]


def projection_mean(pls: Any) -> Any:
    return pls._x_mean


def process_target_scale(gaussian_process: Any) -> tuple[Any, Any]:
    return gaussian_process._y_train_std, gaussian_process._y_train_mean


def voting_weights(voting: Any) -> Any:
    """Those of the members that were not dropped, or None."""
    return voting._weights_not_none


def skops_io() -> Any:
    """`skops.io`, which as it is imported walks all of scikit-learn to list the estimators.

    That would import PyTorch and Dask, for adapters that hold none, and take seconds. The walk
    skips a package that cannot be imported, which is what None in `sys.modules` declares.
    """
    adapters = (f"sklearn.externals.array_api_compat.{x}" for x in ("cupy", "dask", "torch"))
    hidden = [name for name in adapters if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        return importlib.import_module("skops.io")
    finally:
        for name in hidden:
            sys.modules.pop(name, None)


# optbinning


def scorecard_inputs(scorecard: Any, table: Any) -> Any:
    """What its `predict` hands to its estimator."""
    return scorecard._transform(table, None, scorecard._metric_special, scorecard._metric_missing)


# patsy and FLAML


def patsy_knots(spline: Any) -> tuple[Any, int]:
    """The distinct knots of `bs` or `cr`, and the degree between them."""
    import numpy as np

    return np.unique(spline._all_knots), getattr(spline, "_degree", 3)


def flaml_columns(transformer: Any) -> tuple[list[Any], dict[Any, Any]]:
    """The columns that it keeps, and the levels of those that are categories."""
    dates, encoder = transformer._datetime_columns, getattr(transformer, "_ordinal_encoder", None)
    kept = [*transformer._cat_columns, *transformer._num_columns]
    own = [name for name in kept if not any(str(name).endswith(f"_{date}") for date in dates)]
    levels = () if encoder is None else encoder.categories_
    return own, dict(zip(transformer._cat_columns, levels, strict=False))


def flaml_preprocessor(estimator: Any) -> Any:
    """What it does to a table before its model, without holding on to that model."""
    return object.__new__(type(estimator))._preprocess


# PyTorch


def has_global_forward_hooks() -> bool:
    from torch.nn.modules import module

    return bool(module._global_forward_hooks or module._global_forward_pre_hooks)


def has_forward_hooks(module: Any) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def original_module(compiled: Any) -> Any:
    return compiled._orig_mod


def torch_compiler_imported() -> bool:
    return "torch._dynamo" in sys.modules


def clamp_bounds(autograd_node: Any) -> tuple[Any, Any]:
    return getattr(autograd_node, "_saved_min", None), getattr(autograd_node, "_saved_max", None)


# openpyxl, loky and Typer


def sheet_xml(sheet: Any) -> IO[bytes]:
    source: IO[bytes] = sheet._get_source()
    return source


def pickled_by_value(content: Any) -> bytes:
    """As loky sends it to a worker: functions travel whole, lambdas too."""
    from joblib.externals.loky.backend import reduction

    return bytes(reduction.dumps(content))


def usage_error() -> Any:
    """Typer has its own copy of Click in some versions, and exports this class in none."""
    import typer

    return next(kind for kind in typer.BadParameter.__mro__ if kind.__name__ == "ClickException")


# joblib


def pickle_bytes(file: IO[bytes]) -> bytes:
    """What `joblib.load` would unpickle."""
    from joblib import compressor, numpy_pickle_utils

    packer = compressor._COMPRESSORS.get(numpy_pickle_utils._detect_compressor(file))
    return bytes((file if packer is None else packer.decompressor_file(file)).read())
