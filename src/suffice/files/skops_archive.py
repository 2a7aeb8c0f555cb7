"""Loads a .skops file, building only objects of types that are known to be harmless."""

import io
import json
import math
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from suffice.errors import InputError, listed
from suffice.files import catboost_trial, indices, ubjson
from suffice.files.paths import quoted
from suffice.runtime.extras import require

# Beyond what skops trusts by itself: scikit-learn's public estimators, arrays and NumPy's ufuncs.
_TRUSTED_BY_MODULE = {
    "builtins": "range",
    "catboost.core": "CatBoost CatBoostClassifier",
    "collections": "OrderedDict defaultdict",
    "functools": "partial",
    "lightgbm.basic": "Booster",
    "lightgbm.sklearn": "LGBMClassifier LGBMRanker LGBMRegressor",
    "numpy": "dtype number",
    "sklearn._loss._loss": (
        "CyAbsoluteError CyExponentialLoss CyHalfBinomialLoss CyHalfGammaLoss "
        "CyHalfMultinomialLoss CyHalfPoissonLoss CyHalfSquaredError CyHalfTweedieLoss "
        "CyHalfTweedieLossIdentity CyHuberLoss CyPinballLoss"
    ),
    "sklearn._loss.link": "HalfLogitLink IdentityLink Interval LogitLink LogLink MultinomialLogit",
    "sklearn._loss.loss": (
        "AbsoluteError ExponentialLoss HalfBinomialLoss HalfGammaLoss HalfMultinomialLoss "
        "HalfPoissonLoss HalfSquaredError HalfTweedieLoss HalfTweedieLossIdentity HuberLoss "
        "PinballLoss"
    ),
    "sklearn.calibration": "_CalibratedClassifier _SigmoidCalibration _TemperatureScaling",
    "sklearn.compose._column_transformer": "_RemainderColsList make_column_selector",
    "sklearn.ensemble._hist_gradient_boosting.binning": "_BinMapper",
    "sklearn.ensemble._hist_gradient_boosting.predictor": "TreePredictor",
    "sklearn.feature_selection._mutual_info": "mutual_info_classif mutual_info_regression",
    "sklearn.feature_selection._univariate_selection": "chi2 f_classif f_regression r_regression",
    "sklearn.linear_model._sgd_fast": (
        "EpsilonInsensitive Hinge ModifiedHuber SquaredEpsilonInsensitive SquaredHinge"
    ),
    "sklearn.metrics._classification": (
        "accuracy_score balanced_accuracy_score brier_score_loss cohen_kappa_score f1_score "
        "fbeta_score jaccard_score log_loss matthews_corrcoef precision_score recall_score"
    ),
    "sklearn.metrics._ranking": "average_precision_score roc_auc_score top_k_accuracy_score",
    "sklearn.metrics._regression": (
        "d2_absolute_error_score explained_variance_score max_error mean_absolute_error "
        "mean_absolute_percentage_error mean_gamma_deviance mean_pinball_loss "
        "mean_poisson_deviance mean_squared_error mean_squared_log_error mean_tweedie_deviance "
        "median_absolute_error r2_score root_mean_squared_error root_mean_squared_log_error"
    ),
    "sklearn.metrics._scorer": "_CurveScorer _MultimetricScorer _PassthroughScorer _Scorer",
    "sklearn.model_selection._search_successive_halving": (
        "HalvingGridSearchCV HalvingRandomSearchCV"
    ),
    "sklearn.model_selection._split": (
        "GroupKFold GroupShuffleSplit KFold LeaveOneOut PredefinedSplit RepeatedKFold "
        "RepeatedStratifiedKFold ShuffleSplit StratifiedGroupKFold StratifiedKFold "
        "StratifiedShuffleSplit TimeSeriesSplit"
    ),
    "sklearn.neural_network._stochastic_optimizers": "AdamOptimizer SGDOptimizer",
    "sklearn.tree._tree": "Tree",
    "sklearn.utils._bunch": "Bunch",
    "sklearn.utils._metadata_requests": "MetadataRequest MethodMetadataRequest",
    "sklearn.utils.validation": "check_array",
    "xgboost.callback": "EarlyStopping",
    "xgboost.core": "Booster",
    "xgboost.sklearn": "XGBClassifier XGBRanker XGBRegressor XGBRFClassifier XGBRFRegressor",
}
_TRUSTED = frozenset(
    f"{module}.{name}" for module, names in _TRUSTED_BY_MODULE.items() for name in names.split()
)
_EXTRAS = ("catboost", "lightgbm", "xgboost")
# The text of a LightGBM model, as a JSON string inside a JSON string.
_LIGHTGBM_TEXT = re.compile(r'"\\"tree\\\\n(?:[^"\\]++|\\.)*+"')


def load_skops(file: Path) -> Any:
    import skops.io

    # Read once, so that the bytes that are loaded are the bytes that were inspected.
    content = file.read_bytes()
    needed = skops.io.get_untrusted_types(data=content)
    strangers = [name for name in needed if name not in _TRUSTED]
    if strangers:
        raise InputError(
            f"{quoted(file)} holds types that are not trusted, since they could run any code: "
            f"{listed(strangers)}. If you trust its source, load it with skops.io.load in Python."
        )
    for library in sorted({name.partition(".")[0] for name in needed}.intersection(_EXTRAS)):
        require(library, library, f"The model in {quoted(file)}")
    _check_members(content)
    model = skops.io.loads(content, trusted=needed)
    indices.check_within(model)
    return model


def _check_members(content: bytes) -> None:
    """Check what compiled code will parse, or set memory aside for, during the loading itself."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for name in archive.namelist():
            member = archive.read(name)
            if member.startswith(np.lib.format.MAGIC_PREFIX):
                _check_array(member)
            elif member.startswith(b"CBM1"):
                catboost_trial.check(member, "cbm")
            elif member.startswith(b"{L"):
                saved = ubjson.parse(member)
                indices.check_xgboost(saved.get("Model", saved))
            elif name == "schema.json":
                for text in _LIGHTGBM_TEXT.findall(member.decode()):
                    indices.check_lightgbm(json.loads(json.loads(text)))


def _check_array(member: bytes) -> None:
    stream, npy = io.BytesIO(member), np.lib.format
    is_first = npy.read_magic(stream) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(stream)
    if math.prod(shape) * dtype.itemsize > len(member):
        raise ValueError(f"an array of shape {shape} is stored in {len(member):,} bytes")
