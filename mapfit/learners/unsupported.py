"""scikit-learn's parameters that mapfit does not take, and what to write instead."""

from collections.abc import Collection

from mapfit.core.errors import InputError, quote

_ALCHEMY = "to use it, give scikit-learn's estimator to `AlchemyClassifier` or `AlchemyRegressor`"
_ADVICE = {
    "verbose": "leave it out. For progress, set the `mapfit` logger to INFO",
    "copy copy_X copy_x": "leave it out: the input is never changed",
    "warm_start": "leave it out. A search starts each fit from its neighbour's by itself",
    "algorithm cache_size dual iterated_power leaf_size n_oversamples power_iteration_normalizer"
    " precompute selection shrinking svd_solver": "leave it out: mapfit chooses the method",
    "penalty": "write `l1_ratio=0` for L2, `l1_ratio=1` for L1, or `C=inf` for none",
    "alpha": "for a penalty, use `Ridge` or `Lasso`, or in a classifier `C`",
    "multi_class": "leave it out: `LogisticRegression` uses softmax, and `LinearSVC` one against"
    " the rest",
    "intercept_scaling": "leave it out: the intercept is not penalised",
    "force_alpha": "leave it out: `alpha` is always used as it is",
    "break_ties": "take the highest of `decision_function`",
    "max_fun n_iter_no_change": "use `max_iter` and `tol`",
    "feature_range clip": "use scikit-learn's scaler",
    "dtype quantile_method subsample": "leave it out: the quantiles are averaged ones, of about"
    " 200,000 rows, in float64",
    "oob_score": "score on rows that `Dataset.split` or `--holdout` holds out",
    "batch_size beta_1 beta_2 early_stopping epsilon learning_rate learning_rate_init momentum"
    " nesterovs_momentum power_t shuffle validation_fraction": f"that needs batches; {_ALCHEMY}",
    "bootstrap ccp_alpha criterion loss max_leaf_nodes max_samples metric metric_params"
    " min_impurity_decrease min_weight_fraction_leaf monotonic_cst p positive": _ALCHEMY,
    "error_score": "leave it out: a candidate that fails ranks last",
    "pre_dispatch": "use `parallelism`",
    "return_train_score": "use scikit-learn's `cross_validate` on the best candidate",
}
ADVICE = {name: advice for names, advice in _ADVICE.items() for name in names.split()}


class UnknownParameterError(InputError, TypeError):
    """A TypeError too, as for any unexpected keyword."""


def check_names(owner: str, names: Collection[str], known: Collection[str]) -> None:
    """Refuse a parameter that is not among those `known` to `owner`."""
    for name in sorted(set(names).difference(known)):
        advice = f": {ADVICE[name]}" if name in ADVICE else ""
        raise UnknownParameterError(
            f"{owner} has no parameter {quote(name)}{advice}. It has {', '.join(sorted(known))}"
        )
