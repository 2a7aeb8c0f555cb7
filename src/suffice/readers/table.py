"""The one table that tells, by class, how a model or a part of one is read."""

import importlib
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

from suffice.models.composite import Score
from suffice.models.form import BlackBox
from suffice.models.network import Network
from suffice.readers import catboost, deployed, ebm, lightgbm, xgboost
from suffice.readers.cutoffs import Cutoffs
from suffice.readers.ensemble import Ensemble, Inputs
from suffice.readers.interface import Interface, package_of
from suffice.readers.members import Members, Method
from suffice.readers.onnx import session
from suffice.readers.onnx import trees as onnx_trees
from suffice.readers.scikit import committees, compositions, linear, networks, trees, wrappers
from suffice.readers.transforms import ColumnTransform, FittedStep


class Reader(NamedTuple):
    """What can be done with the objects of one class. Most entries fill in one field."""

    trees: Callable[[Any, Inputs], Ensemble] | None = None
    committee: Callable[[Any, Inputs, committees.ReadMember], Ensemble] | None = None
    """As `trees`, for a model whose members are read by their own entries."""
    network: Callable[[Any, Inputs, BlackBox], Network] | None = None
    scores: Callable[[Any, Inputs, Method, Members], list[Score]] | None = None
    """For a model made of models, a formula in their scores. A `committee` is tried first."""
    has_trees: Callable[[Any], bool] | None = None
    """Chooses between `trees` and `network`, for a format that holds either."""
    interface: Callable[[Any], Interface] | None = None
    """Unless it follows scikit-learn's conventions."""
    adapt: Callable[[Any, Interface], Interface] | None = None
    """For a wrapper that does not follow them: its interface, from that of the model inside."""
    inside: Callable[[Any], Any] | None = None
    """For a wrapper, the model that it holds."""
    steps: Callable[[Any], list[tuple[str, Any]]] | None = None
    """For a wrapper, the named transformers that it runs before that model."""
    rescale: Callable[[Any, Cutoffs | None], Cutoffs] | None = None
    """For a wrapper that changes the score, the classes in terms of the score that it is given."""
    step: Callable[[FittedStep], list[ColumnTransform]] | None = None
    """For a pipeline's transformer. Not for its subclasses, which may transform otherwise."""


def lazy(path: str) -> Callable[..., Any]:
    """A function whose module imports a library, which takes long, or may not be installed."""
    module, _, name = f"suffice.readers.{path}".rpartition(".")
    return lambda *arguments: getattr(importlib.import_module(module), name)(*arguments)


_XGBOOST = Reader(xgboost.read, interface=xgboost.interface_of)
_LIGHTGBM = Reader(lightgbm.read, interface=lightgbm.interface_of)
_REGRESSION = Reader(network=networks.read_regression)
_STATSMODELS = Reader(network=lazy("statsmodels.read"), interface=lazy("statsmodels.interface_of"))
_CLUSTERS = Reader(network=linear.read_clusters, interface=linear.cluster_interface)
_HOLDER = Reader(inside=lambda wrapper: getattr(wrapper, "estimator_", None))
_SCALER = Reader(step=lazy("pipelines.transformers.read_scaler"))
_CURVE = Reader(step=lazy("pipelines.transformers.read_curve"))
_PIPELINE = Reader(inside=wrappers.last_step, steps=wrappers.first_steps)
_TABULATED = Reader(step=lazy("pipelines.tabulated.read_tabulated"))
TABULATED_STEPS = {
    "category_encoders": (
        "BackwardDifferenceEncoder BaseNEncoder BinaryEncoder CatBoostEncoder CountEncoder "
        "GLMMEncoder GrayEncoder HelmertEncoder JamesSteinEncoder LeaveOneOutEncoder "
        "MEstimateEncoder OneHotEncoder OrdinalEncoder PolynomialEncoder QuantileEncoder "
        "RankHotEncoder SumEncoder SummaryEncoder TargetEncoder WOEEncoder"
    ),
    "feature_engine": (
        "CountFrequencyEncoder DecisionTreeEncoder MeanEncoder OneHotEncoder OrdinalEncoder "
        "RareLabelEncoder WoEEncoder AddMissingIndicator ArbitraryNumberImputer CategoricalImputer "
        "EndTailImputer MeanMedianImputer ArbitraryDiscretiser DecisionTreeDiscretiser "
        "EqualFrequencyDiscretiser EqualWidthDiscretiser GeometricWidthDiscretiser "
        "ArbitraryOutlierCapper Winsorizer DropFeatures"
    ),
    "optbinning": "BinningProcess",
}
"""By package, the transformers that treat each column alone and hold their own breakpoints."""
_READERS = {
    **{
        f"{package}.{name}": _TABULATED
        for package, names in TABULATED_STEPS.items()
        for name in names.split()
    },
    "xgboost.XGBModel": _XGBOOST,
    "xgboost.Booster": _XGBOOST,
    "lightgbm.LGBMModel": _LIGHTGBM,
    "lightgbm.Booster": _LIGHTGBM,
    "catboost.CatBoost": Reader(catboost.read, interface=catboost.interface_of),
    "interpret.EBMModel": Reader(ebm.read, interface=ebm.interface_of),
    "onnx.ModelProto": Reader(
        onnx_trees.read,
        network=lazy("onnx.networks.read"),
        has_trees=onnx_trees.has_trees,
        interface=session.interface_of,
    ),
    "onnxruntime.InferenceSession": Reader(network=session.refuse, interface=session.interface_of),
    "torch.Module": Reader(network=lazy("pytorch.read"), interface=lazy("pytorch.interface_of")),
    "sklearn.DecisionTreeClassifier": Reader(trees.read_forest),
    "sklearn.RandomForestClassifier": Reader(trees.read_forest),
    "sklearn.ExtraTreesClassifier": Reader(trees.read_forest),
    "sklearn.GradientBoostingClassifier": Reader(trees.read_gradient_boosting),
    "sklearn.HistGradientBoostingClassifier": Reader(trees.read_histogram_boosting),
    "sklearn.AdaBoostClassifier": Reader(committee=committees.read_adaboost),
    "sklearn.BaggingClassifier": Reader(
        committee=committees.read_bagging, scores=compositions.read_bagging
    ),
    "sklearn.VotingClassifier": Reader(
        committee=committees.read_voting, scores=compositions.read_voting
    ),
    "sklearn.LinearClassifierMixin": Reader(network=networks.read_linear),
    "sklearn.BaseSVC": Reader(network=networks.read_svm),
    "sklearn.MLPClassifier": Reader(network=networks.read_mlp),
    "sklearn.IsolationForest": Reader(trees.read_isolation_forest),
    "sklearn.DecisionTreeRegressor": Reader(trees.read_forest),
    "sklearn.RandomForestRegressor": Reader(trees.read_forest),
    "sklearn.ExtraTreesRegressor": Reader(trees.read_forest),
    "sklearn.GradientBoostingRegressor": Reader(trees.read_gradient_boosting),
    "sklearn.HistGradientBoostingRegressor": Reader(trees.read_histogram_boosting),
    "sklearn.AdaBoostRegressor": Reader(committees.refuse_median),
    "sklearn.BaggingRegressor": Reader(
        committee=committees.read_bagged_regressors, scores=compositions.read_bagging
    ),
    "sklearn.VotingRegressor": Reader(
        committee=committees.read_voting_regressors, scores=compositions.read_voting
    ),
    "sklearn.StackingClassifier": Reader(scores=compositions.read_stack),
    "sklearn.StackingRegressor": Reader(scores=compositions.read_stack),
    "sklearn.OneVsRestClassifier": Reader(scores=compositions.read_against_rest),
    "sklearn.LinearModel": _REGRESSION,
    "sklearn.BaseSGDRegressor": _REGRESSION,
    "sklearn.PoissonRegressor": _REGRESSION,
    "sklearn.GammaRegressor": _REGRESSION,
    "sklearn.TweedieRegressor": _REGRESSION,
    "sklearn.SVR": Reader(network=networks.read_svm),
    "sklearn.NuSVR": Reader(network=networks.read_svm),
    "sklearn.MLPRegressor": Reader(network=networks.read_mlp),
    "sklearn._PLS": Reader(network=linear.read_projection),
    "sklearn.KernelRidge": Reader(network=linear.read_kernel_ridge),
    "sklearn.GaussianProcessRegressor": Reader(network=linear.read_gaussian_process),
    "sklearn.MultinomialNB": Reader(network=linear.read_counting_bayes),
    "sklearn.ComplementNB": Reader(network=linear.read_counting_bayes),
    "sklearn.BernoulliNB": Reader(network=linear.read_bernoulli_bayes),
    "sklearn.CategoricalNB": Reader(network=linear.read_categorical_bayes),
    "sklearn.NearestCentroid": Reader(network=linear.read_centroids),
    "sklearn.KMeans": _CLUSTERS,
    "sklearn.MiniBatchKMeans": _CLUSTERS,
    "sklearn.OneClassSVM": Reader(network=networks.read_svm, interface=linear.outlier_interface),
    "sklearn.SGDOneClassSVM": Reader(
        network=linear.read_one_class, interface=linear.outlier_interface
    ),
    "statsmodels.ResultsWrapper": _STATSMODELS,
    "statsmodels.Results": _STATSMODELS,
    "mlflow.PyFuncModel": Reader(inside=deployed.pyfunc_model, adapt=deployed.pyfunc_interface),
    "flaml.AutoML": Reader(
        inside=deployed.flaml_model, steps=deployed.flaml_steps, adapt=deployed.flaml_interface
    ),
    "suffice.FlamlInputs": _TABULATED,
    "sklearn.RANSACRegressor": _HOLDER,
    "sklearn.SelfTrainingClassifier": _HOLDER,
    "sklearn.RFE": _HOLDER._replace(steps=lambda selector: [("selection", selector)]),
    "sklearn.SplineTransformer": Reader(step=lazy("pipelines.splines.read_splines")),
    "sklearn.Pipeline": _PIPELINE,
    "imblearn.Pipeline": _PIPELINE,
    "optbinning.Scorecard": Reader(
        inside=wrappers.scorecard_estimator, steps=wrappers.scorecard_steps
    ),
    "lightgbm.CVBooster": Reader(
        committee=lazy("combinations.read_folds_of_trees"),
        scores=lazy("combinations.read_folds"),
        interface=lazy("combined.folds_interface"),
    ),
    "suffice.Mean": Reader(
        committee=lazy("combinations.read_mean_of_trees"),
        scores=lazy("combinations.read_mean"),
        interface=attrgetter("interface"),
    ),
    "suffice.Product": Reader(
        scores=lazy("combinations.read_product"), interface=attrgetter("interface")
    ),
    "suffice.Output": Reader(
        scores=lazy("combinations.read_output"),
        interface=attrgetter("interface"),
        inside=lazy("combinations.model_of_output"),
        steps=lazy("combinations.steps_of_output"),
    ),
    "suffice.Target": Reader(lazy("combinations.read_target"), interface=attrgetter("interface")),
    "suffice.ScorecardBinning": _TABULATED,
    "suffice.Columnwise": Reader(step=lazy("pipelines.tabulated.read_declared")),
    "sklearn.FrozenEstimator": Reader(inside=attrgetter("estimator")),
    "sklearn.BaseSearchCV": Reader(inside=wrappers.best_estimator),
    "sklearn.BaseThresholdClassifier": Reader(inside=wrappers.thresholded),
    "sklearn.CalibratedClassifierCV": Reader(
        scores=compositions.read_calibrated,
        inside=wrappers.calibrated_model,
        rescale=wrappers.before_calibration,
    ),
    "sklearn.TransformedTargetRegressor": Reader(
        scores=compositions.read_transformed,
        inside=wrappers.transformed_regressor,
        rescale=wrappers.before_inverse,
    ),
    "sklearn.OneHotEncoder": Reader(step=lazy("pipelines.transformers.read_one_hot")),
    "sklearn.OrdinalEncoder": Reader(step=lazy("pipelines.transformers.read_ordinal")),
    "sklearn.TargetEncoder": Reader(step=lazy("pipelines.transformers.read_target")),
    "sklearn.KBinsDiscretizer": Reader(step=lazy("pipelines.transformers.read_bins")),
    "sklearn.StandardScaler": _SCALER,
    "sklearn.MinMaxScaler": _SCALER,
    "sklearn.MaxAbsScaler": _SCALER,
    "sklearn.RobustScaler": _SCALER,
    "sklearn.PowerTransformer": _CURVE,
    "sklearn.QuantileTransformer": _CURVE,
    "sklearn.Binarizer": Reader(step=lazy("pipelines.transformers.read_binarizer")),
    "sklearn.FunctionTransformer": Reader(step=lazy("functions.read_function")),
    "sklearn.SimpleImputer": Reader(step=lazy("pipelines.transformers.read_imputer")),
    "sklearn.MissingIndicator": Reader(step=lazy("pipelines.transformers.read_indicator")),
}
"""By package and class, so that no library need be imported to look a model up."""


def register(kind: type, reader: Reader) -> None:
    """Adds an entry from outside the package."""
    _READERS[_key(kind)] = reader


def listed_class(model: Any) -> type:
    """The nearest of its classes that has an entry; failing that, `object`."""
    return next((kind for kind in type(model).__mro__ if _key(kind) in _READERS), object)


def reader_of(model: Any) -> Reader:
    """Its entry, or an empty one."""
    return _READERS.get(_key(listed_class(model)), Reader())


def is_tabulated(step: Any) -> bool:
    """Whether it is one of the other libraries' steps that treat each column alone."""
    return _READERS.get(_key(type(step))) is _TABULATED


def _key(kind: type) -> str:
    return f"{package_of(kind)}.{kind.__name__}"
