"""Allowlists of classes and parameters. Any other may change predictions, and so is refused."""

import inspect
from collections.abc import Iterable
from typing import Any

from suffice.errors import listed
from suffice.readers.interface import UnreadableError

_GROWTH = (
    "criterion max_depth min_samples_split min_samples_leaf min_weight_fraction_leaf max_features "
    "max_leaf_nodes min_impurity_decrease ccp_alpha"
)
_TREE = f"{_GROWTH} class_weight monotonic_cst categorical_features"
_BAG = "n_estimators max_samples bootstrap oob_score warm_start"
_STOPPING = "loss learning_rate warm_start validation_fraction n_iter_no_change tol"
_HISTOGRAM = (
    f"{_TREE} {_STOPPING} max_iter l2_regularization max_bins interaction_cst early_stopping "
    "scoring"
)
_JOINING = "transformer_weights verbose_feature_names_out"
_ENCODING = "categories dtype handle_unknown min_frequency max_categories"
_NETWORK = (
    "C Cs activation alpha alphas average batch_size beta_1 beta_2 break_ties cache_size "
    "class_weight coef0 copy_X covariance_estimator cv decision_function_shape degree dual "
    "early_stopping epsilon eta0 fit_intercept gamma hidden_layer_sizes intercept_scaling kernel "
    "l1_ratio l1_ratios learning_rate_init max_fun max_iter momentum multi_class n_components "
    "nesterovs_momentum nu penalty positive power_t priors probability refit scoring shrinkage "
    "shrinking shuffle solver store_covariance store_cv_results store_cv_values "
    f"use_legacy_attributes {_STOPPING}"
)
_NETWORK_CLASSES = (
    "LinearClassifierMixin LogisticRegression LogisticRegressionCV RidgeClassifier "
    "RidgeClassifierCV SGDClassifier Perceptron PassiveAggressiveClassifier "
    "LinearDiscriminantAnalysis LinearSVC SVC NuSVC MLPClassifier"
)
_REGRESSION = (
    "alpha_1 alpha_2 alpha_init alpha_per_target compute_score criterion eps fit_path gcv_mode "
    "jitter lambda_1 lambda_2 lambda_init link max_n_alphas max_subpopulation n_alphas "
    "n_nonzero_coefs n_subsamples noise_variance power precompute quantile selection "
    f"solver_options threshold_lambda {_NETWORK}"
)
_REGRESSION_CLASSES = (
    "LinearRegression Ridge RidgeCV Lasso LassoCV ElasticNet ElasticNetCV Lars LarsCV LassoLars "
    "LassoLarsCV LassoLarsIC OrthogonalMatchingPursuit OrthogonalMatchingPursuitCV BayesianRidge "
    "ARDRegression HuberRegressor QuantileRegressor TheilSenRegressor SGDRegressor "
    "PassiveAggressiveRegressor PoissonRegressor GammaRegressor TweedieRegressor LinearSVR SVR "
    "NuSVR MLPRegressor"
)
_FAMILIES = {
    *("LinearClassifierMixin", "BaseSVC", "MLPClassifier"),
    *("LinearModel", "BaseSGDRegressor", *_REGRESSION_CLASSES.split()),
}
"""The bases by which linear models and networks are read. A later release may derive others."""
_EVERYWHERE = "random_state n_jobs verbose copy"
_PARAMETERS = {
    **dict.fromkeys(_NETWORK_CLASSES.split(), _NETWORK),
    **dict.fromkeys(_REGRESSION_CLASSES.split(), _REGRESSION),
    "DecisionTreeRegressor": f"{_TREE} splitter",
    "RandomForestRegressor": f"{_TREE} {_BAG}",
    "ExtraTreesRegressor": f"{_TREE} {_BAG}",
    "IsolationForest": f"{_BAG} contamination max_features",
    "GradientBoostingRegressor": f"{_GROWTH} {_STOPPING} n_estimators subsample init alpha",
    "HistGradientBoostingRegressor": f"{_HISTOGRAM} quantile",
    "BaggingRegressor": f"{_BAG} estimator max_features bootstrap_features",
    "VotingRegressor": "estimators weights",
    "DecisionTreeClassifier": f"{_TREE} splitter",
    "RandomForestClassifier": f"{_TREE} {_BAG}",
    "ExtraTreesClassifier": f"{_TREE} {_BAG}",
    "GradientBoostingClassifier": f"{_GROWTH} {_STOPPING} n_estimators subsample init",
    "HistGradientBoostingClassifier": _HISTOGRAM,
    "AdaBoostClassifier": "estimator n_estimators learning_rate algorithm",
    "BaggingClassifier": f"{_BAG} estimator max_features bootstrap_features",
    "VotingClassifier": "estimators voting weights flatten_transform",
    "StackingClassifier": "estimators final_estimator cv stack_method passthrough",
    "StackingRegressor": "estimators final_estimator cv passthrough",
    "OneVsRestClassifier": "estimator",
    "CalibratedClassifierCV": "estimator method cv ensemble",
    "FixedThresholdClassifier": "estimator response_method threshold pos_label",
    "TunedThresholdClassifierCV": (
        "estimator response_method scoring thresholds cv refit store_cv_results"
    ),
    "ColumnTransformer": (
        f"{_JOINING} transformers remainder sparse_threshold force_int_remainder_cols"
    ),
    "FeatureUnion": f"{_JOINING} transformer_list",
    "OneHotEncoder": f"{_ENCODING} drop sparse_output feature_name_combiner",
    "OrdinalEncoder": f"{_ENCODING} unknown_value encoded_missing_value",
    "TargetEncoder": "categories target_type smooth cv shuffle",
    "KBinsDiscretizer": "n_bins encode strategy quantile_method dtype subsample",
    "StandardScaler": "with_mean with_std",
    "MinMaxScaler": "feature_range clip",
    "MaxAbsScaler": "clip",
    "RobustScaler": "with_centering with_scaling quantile_range unit_variance",
    "PowerTransformer": "method standardize",
    "QuantileTransformer": "n_quantiles output_distribution ignore_implicit_zeros subsample",
    "Binarizer": "threshold",
    "SplineTransformer": (
        "n_knots degree knots extrapolation include_bias order handle_missing sparse_output"
    ),
    "_PLS": "n_components scale deflation_mode mode algorithm max_iter tol",
    "KernelRidge": "alpha kernel gamma degree coef0 kernel_params",
    "GaussianProcessRegressor": (
        "kernel alpha optimizer n_restarts_optimizer normalize_y copy_X_train n_targets"
    ),
    "_BaseDiscreteNB": "alpha force_alpha fit_prior class_prior binarize norm min_categories",
    "NearestCentroid": "metric shrink_threshold priors",
    "FunctionTransformer": (
        "func inverse_func validate accept_sparse check_inverse feature_names_out kw_args "
        "inv_kw_args"
    ),
    "SimpleImputer": "missing_values strategy fill_value add_indicator keep_empty_features",
    "MissingIndicator": "missing_values features sparse error_on_new",
    "XGBModel": (
        "objective base_score booster callbacks colsample_bylevel colsample_bynode "
        "colsample_bytree device early_stopping_rounds enable_categorical eval_metric "
        "feature_types feature_weights gamma grow_policy importance_type interaction_constraints "
        "learning_rate max_bin max_cat_threshold max_cat_to_onehot max_delta_step max_depth "
        "max_leaves min_child_weight missing monotone_constraints multi_strategy n_estimators "
        "num_parallel_tree reg_alpha reg_lambda sampling_method scale_pos_weight subsample "
        "tree_method validate_parameters verbosity"
    ),
    "LGBMModel": (
        "boosting_type num_leaves max_depth learning_rate n_estimators subsample_for_bin "
        "objective class_weight min_split_gain min_child_weight min_child_samples subsample "
        "subsample_freq colsample_bytree reg_alpha reg_lambda importance_type"
    ),
}
"""By class, the parameters that its reader follows, or that only steer fitting."""
_CHOICES = {
    "algorithm": "SAMME deprecated nipals svd",
    "extrapolation": "error constant linear continue",
    "handle_missing": "error zeros",
    "encode": "ordinal onehot onehot-dense",
    "handle_unknown": "error ignore infrequent_if_exist warn use_encoded_value",
    "method": "yeo-johnson box-cox sigmoid isotonic temperature",
    "output_distribution": "uniform normal",
    "response_method": "auto predict_proba decision_function",
    "voting": "hard soft",
}
"""The values known of the parameters on which a reader branches."""
_LIBRARIES = ("sklearn.", "xgboost.", "lightgbm.")


def require_known(what: str, found: Iterable[Any], known: str) -> None:
    """Refuse whatever is not among the words of `known`."""
    strange = set(map(str, found)).difference(known.split())
    if strange:
        raise UnreadableError(f"suffice does not know its {what} {listed(sorted(strange))}")


def require_known_parameters(estimator: Any) -> None:
    """A parameter that a later release adds is harmless only while it is left at its default."""
    kinds = [kind for kind in type(estimator).__mro__ if kind.__module__.startswith(_LIBRARIES)]
    family = [kind for kind in kinds if any(base.__name__ in _FAMILIES for base in kind.__mro__)]
    classes = f"{_NETWORK_CLASSES} {_REGRESSION_CLASSES}"
    require_known("class", [kind.__name__ for kind in family[:1]], classes)
    listed_kinds = [kind for kind in kinds if kind.__name__ in _PARAMETERS]
    if not listed_kinds:
        return
    known = " ".join([_EVERYWHERE, *(_PARAMETERS[kind.__name__] for kind in listed_kinds)])
    for kind in {kinds[0], *listed_kinds}:
        for name, parameter in inspect.signature(kind).parameters.items():
            value = getattr(estimator, name, parameter.default)
            if parameter.kind is parameter.VAR_KEYWORD or value is parameter.default:
                continue
            if name in _CHOICES:
                require_known(name, [value], _CHOICES[name])
            if name not in known.split() and repr(value) != repr(parameter.default):
                raise UnreadableError(f"suffice does not know its parameter {name!r}")
