"""The one list of estimators. From an entry follow `mapfit.NAME`, the command line's name,
`mapfit.load` and the stage `mapfit.spark.NAME`. Nothing is imported until it is used."""

import importlib
from typing import TYPE_CHECKING, NamedTuple

from mapfit.core.errors import InputError

if TYPE_CHECKING:
    from mapfit.learners.base import Estimator


class Learner(NamedTuple):
    class_name: str
    """Stored models name their estimator by this."""
    module: str
    """Within `mapfit.learners`."""
    command: str | None = None
    """Its name in `mapfit train` and `mapfit tune`."""
    step: str | None = None
    """Its name in `--step`."""


REGISTRY = [
    Learner("LinearRegression", "linear.least_squares", "linear"),
    Learner("Ridge", "linear.least_squares", "ridge"),
    Learner("Lasso", "linear.least_squares", "lasso"),
    Learner("ElasticNet", "linear.least_squares", "elastic-net"),
    Learner("PoissonRegressor", "linear.tweedie", "poisson"),
    Learner("GammaRegressor", "linear.tweedie", "gamma"),
    Learner("TweedieRegressor", "linear.tweedie", "tweedie"),
    Learner("LogisticRegression", "linear.logistic", "logistic"),
    Learner("LinearSVC", "linear.logistic", "linear-svc"),
    Learner("CascadeSVC", "svm.estimators", "svc"),
    Learner("CascadeSVR", "svm.estimators", "svr"),
    Learner("GaussianNB", "naive_bayes", "gaussian-nb"),
    Learner("MultinomialNB", "naive_bayes", "multinomial-nb"),
    Learner("MLPClassifier", "mlp", "mlp"),
    Learner("MLPRegressor", "mlp", "mlp-regressor"),
    Learner("RandomForestClassifier", "trees.forest", "forest"),
    Learner("RandomForestRegressor", "trees.forest", "forest-regressor"),
    Learner("KNeighborsClassifier", "alchemy.neighbors", "knn"),
    Learner("KNeighborsRegressor", "alchemy.neighbors", "knn-regressor"),
    Learner("AlchemyClassifier", "alchemy.estimators", "alchemy"),
    Learner("AlchemyRegressor", "alchemy.estimators", "alchemy-regressor"),
    Learner("MixedEffects", "recommenders.mixed_effects", "mixed"),
    Learner("ALS", "recommenders.als", "als"),
    Learner("NearestUsers", "recommenders.nearest_users", "nearest-users"),
    Learner("KMeans", "kmeans", "kmeans"),
    Learner("PCA", "pca", "pca", step="pca"),
    Learner("StandardScaler", "preprocessing", step="standard"),
    Learner("MinMaxScaler", "preprocessing", step="minmax"),
    Learner("MaxAbsScaler", "preprocessing", step="maxabs"),
    Learner("KBinsDiscretizer", "preprocessing", step="bins"),
    Learner("Binarizer", "preprocessing", step="binarise"),
]
ESTIMATORS = {one.class_name: one for one in REGISTRY}
LEARNERS = {one.command: one.class_name for one in REGISTRY if one.command}
STEPS = {one.step: one.class_name for one in REGISTRY if one.step}


def estimator_class(name: str) -> "type[Estimator]":
    if name not in ESTIMATORS:
        raise InputError(f"there is no learner {name!r} in this version of mapfit")
    module = importlib.import_module(f"mapfit.learners.{ESTIMATORS[name].module}")
    found: type[Estimator] = getattr(module, name)
    return found
