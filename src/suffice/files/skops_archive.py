"""Loads a .skops file, building only objects of types that are known to be harmless."""

import io
import json
import math
import re
import zipfile
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

from suffice.errors import InputError, listed, option
from suffice.files import catboost_trial, indices, releases, ubjson
from suffice.files.paths import quoted
from suffice.readers.table import TABULATED_STEPS
from suffice.runtime import internals
from suffice.runtime.extras import require

# Beyond what skops trusts by itself: scikit-learn's public estimators, arrays and NumPy's ufuncs.
# None of these evaluates text, or calls anything that is not itself in the file and on this list.
_TRUSTED_BY_MODULE = {
    "builtins": "object range",
    "catboost.core": "CatBoost CatBoostClassifier CatBoostRanker CatBoostRegressor",
    "category_encoders.*": TABULATED_STEPS["category_encoders"],
    "collections": "OrderedDict defaultdict",
    "datetime": "date datetime time timedelta timezone",
    "decimal": "Decimal",
    "feature_engine.*": TABULATED_STEPS["feature_engine"],
    "functools": "partial",
    "imblearn.base": "FunctionSampler",
    "imblearn.combine._*": "SMOTEENN SMOTETomek",
    "imblearn.over_sampling._*": (
        "ADASYN BorderlineSMOTE KMeansSMOTE RandomOverSampler SMOTE SMOTEN SMOTENC SVMSMOTE"
    ),
    "imblearn.pipeline": "Pipeline",
    "imblearn.under_sampling._*": (
        "AllKNN ClusterCentroids CondensedNearestNeighbour EditedNearestNeighbours "
        "InstanceHardnessThreshold NearMiss NeighbourhoodCleaningRule OneSidedSelection "
        "RandomUnderSampler RepeatedEditedNearestNeighbours TomekLinks"
    ),
    "interpret.glassbox._ebm._ebm": "ExplainableBoostingClassifier ExplainableBoostingRegressor",
    "lightgbm.basic": "Booster",
    "lightgbm.engine": "CVBooster",
    "lightgbm.sklearn": "LGBMClassifier LGBMRanker LGBMRegressor",
    "numpy": "array asarray dtype floating integer mean number",
    "onnx.onnx_ml_pb2": "ModelProto",
    "optbinning.binning.*": (
        "BinningProcess BinningTable ContinuousBinningTable ContinuousOptimalBinning "
        "MulticlassBinningTable MulticlassOptimalBinning OptimalBinning"
    ),
    "scipy._external.array_api_compat.numpy._aliases": "asarray",
    "scipy._lib.array_api_compat.numpy._aliases": "asarray",
    "scipy.interpolate._bsplines": "_BSpline BSpline",
    "scipy.sparse._csc": "csc_array csc_matrix",
    "scipy.sparse._csr": "csr_array csr_matrix",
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
    "sklearn.feature_selection._univariate_selection": (
        "chi2 f_classif f_oneway f_regression r_regression"
    ),
    "sklearn.gaussian_process._gpc": "_BinaryGaussianProcessClassifierLaplace",
    "sklearn.gaussian_process.kernels": (
        "CompoundKernel ConstantKernel DotProduct Exponentiation ExpSineSquared Matern Product "
        "RationalQuadratic RBF Sum WhiteKernel"
    ),
    "sklearn.impute._iterative": "_ImputerTriplet IterativeImputer",
    "sklearn.linear_model._sgd_fast": (
        "EpsilonInsensitive Hinge ModifiedHuber SquaredEpsilonInsensitive SquaredHinge"
    ),
    "sklearn.metrics._classification": (
        "accuracy_score balanced_accuracy_score brier_score_loss cohen_kappa_score "
        "d2_brier_score d2_log_loss_score f1_score fbeta_score jaccard_score log_loss "
        "matthews_corrcoef precision_score recall_score"
    ),
    "sklearn.metrics._dist_metrics": "ChebyshevDistance64 EuclideanDistance64 ManhattanDistance64",
    "sklearn.metrics._ranking": "average_precision_score roc_auc_score top_k_accuracy_score",
    "sklearn.metrics._regression": (
        "d2_absolute_error_score explained_variance_score max_error mean_absolute_error "
        "mean_absolute_percentage_error mean_gamma_deviance mean_pinball_loss "
        "mean_poisson_deviance mean_squared_error mean_squared_log_error mean_tweedie_deviance "
        "median_absolute_error r2_score root_mean_squared_error root_mean_squared_log_error"
    ),
    "sklearn.metrics._scorer": (
        "_CurveScorer _MultimetricScorer _PassthroughScorer _Scorer negative_likelihood_ratio "
        "positive_likelihood_ratio"
    ),
    "sklearn.model_selection._search_successive_halving": (
        "HalvingGridSearchCV HalvingRandomSearchCV"
    ),
    "sklearn.model_selection._split": (
        "GroupKFold GroupShuffleSplit KFold LeaveOneOut PredefinedSplit RepeatedKFold "
        "RepeatedStratifiedKFold ShuffleSplit StratifiedGroupKFold StratifiedKFold "
        "StratifiedShuffleSplit TimeSeriesSplit LeaveOneGroupOut LeavePGroupsOut LeavePOut"
    ),
    "sklearn.multiclass": "_ConstantPredictor",
    "sklearn.neighbors._ball_tree": "BallTree",
    "sklearn.neighbors._kd_tree": "KDTree",
    "sklearn.neural_network._stochastic_optimizers": "AdamOptimizer SGDOptimizer",
    "sklearn.tree._tree": "Tree",
    "sklearn.utils._bunch": "Bunch",
    "sklearn.utils._metadata_requests": "MetadataRequest MethodMetadataRequest",
    "sklearn.utils.validation": "check_array",
    "suffice.models.dnf": "OrthogonalDNF",
    "suffice.readers.bands": "Bands",
    "suffice.readers.combined": "Mean Output Product",
    "suffice.readers.pipelines.declared": "Columnwise",
    "xgboost.callback": "EarlyStopping EvaluationMonitor",
    "xgboost.collective": "communicator_print",
    "xgboost.core": "Booster",
    "xgboost.sklearn": "XGBClassifier XGBRanker XGBRegressor XGBRFClassifier XGBRFRegressor",
}
_TRUSTED = [
    f"{module}.{name}" for module, names in _TRUSTED_BY_MODULE.items() for name in names.split()
]
# The text of a LightGBM model, as a JSON string inside a JSON string.
_LIGHTGBM_TEXT = re.compile(r'"\\"tree\\\\n(?:[^"\\]++|\\.)*+"')


def load_skops(file: Path) -> Any:
    skops_io = internals.skops_io()
    # Read once, so that the bytes that are loaded are the bytes that were inspected.
    content = file.read_bytes()
    needed = skops_io.get_untrusted_types(data=content)
    strangers = [name for name in needed if not any(fnmatchcase(name, t) for t in _TRUSTED)]
    if tables := [name for name in strangers if name.startswith(("pandas.", "pyarrow."))]:
        raise InputError(
            f"{quoted(file)} holds {listed(tables)}, which skops does not save whole. Save the "
            "model with joblib.dump, and pass " + option("trust_pickle", True) + "."
        )
    if strangers:
        raise InputError(
            f"{quoted(file)} holds types that are not trusted, since they could run any code: "
            f"{listed(strangers)}. If you trust its source, load it with skops.io.load in Python."
        )
    for library in sorted(
        {name.partition(".")[0] for name in needed}.intersection(releases.BOOSTERS)
    ):
        require(library, library, f"The model in {quoted(file)}")
    _check_members(file, content)
    model = skops_io.loads(content, trusted=needed)
    indices.check_within(model)
    return model


def _check_members(file: Path, content: bytes) -> None:
    """Check what compiled code will parse, or set memory aside for, during the loading itself."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for name in archive.namelist():
            member = archive.read(name)
            if member.startswith(np.lib.format.MAGIC_PREFIX):
                _check_array(member)
            elif member.startswith(b"CBM1"):
                releases.check_embedded(file, member)
                catboost_trial.check(member, "cbm")
            elif member.startswith(b"{L"):
                releases.check_embedded(file, member)
                saved = ubjson.parse(member)
                indices.check_xgboost(saved.get("Model", saved))
            elif name == "schema.json":
                for escaped in _LIGHTGBM_TEXT.findall(member.decode()):
                    text = json.loads(json.loads(escaped))
                    indices.check_lightgbm(text)
                    releases.check_embedded(file, text.encode())


def _check_array(member: bytes) -> None:
    stream, npy = io.BytesIO(member), np.lib.format
    is_first = npy.read_magic(stream) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(stream)
    if math.prod(shape) * dtype.itemsize > len(member):
        raise ValueError(f"an array of shape {shape} is stored in {len(member):,} bytes")
