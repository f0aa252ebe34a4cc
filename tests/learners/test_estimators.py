"""scikit-learn's own checks, and the inputs that all estimators share."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.utils.estimator_checks import parametrize_with_checks

import mapfit
from mapfit.learners.registry import LEARNERS, STEPS
from tests import samples

NAMES = {*LEARNERS.values(), *STEPS.values()} - {
    "ALS",
    "MixedEffects",
    "NearestUsers",
}  # They take ids.
SETTINGS = {
    "AlchemyClassifier": {"estimator": LogisticRegression(tol=1e-9)},
    "AlchemyRegressor": {"estimator": Ridge(solver="cholesky", fit_intercept=False)},
    "RandomForestClassifier": {"n_estimators": 5},
    "RandomForestRegressor": {"n_estimators": 5},
}
ESTIMATORS = [getattr(mapfit, name)(**SETTINGS.get(name, {})) for name in sorted(NAMES)]
ESTIMATORS += [
    mapfit.CascadeSVC(probability=True),
    mapfit.LogisticRegression(l1_ratio=0.5, tol=1e-9),
]


def expected_failures(estimator):
    reasons = {
        mapfit.CascadeSVC
        | mapfit.CascadeSVR: "it compares to 1e-7, and the solver stops at tol=1e-3",
        mapfit.KMeans
        | mapfit.RandomForestClassifier
        | mapfit.RandomForestRegressor: "random choices depend on the rows' positions",
        mapfit.MLPClassifier | mapfit.MLPRegressor: "the start is scaled by unweighted moments",
    }
    return {
        f"check_sample_weight_equivalence_on_{form}_data": reason
        for kind, reason in reasons.items()
        for form in ("dense", "sparse")
        if isinstance(estimator, kind)
    }


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_data_frames_are_encoded_and_matched_by_name():
    frame = samples.table()
    frame.loc[3, "income"] = np.nan
    model = mapfit.LogisticRegression().fit(frame[["age", "income", "city"]], frame["bought"])
    assert model.encoded_names_ == ["age", "income", "city=Lima", "city=Oslo", "city=São Paulo"]
    filled = frame.fillna({"income": frame["income"].mean()})
    np.testing.assert_allclose(
        model.predict_proba(frame), model.predict_proba(filled[["city", "income", "age"]])
    )
    with pytest.raises(mapfit.InputError, match="no column is named 'age'"):
        model.predict(frame.drop(columns="age"))


@pytest.mark.parametrize(
    ("estimator", "complaint"),
    [
        (mapfit.LogisticRegression(C=-1), "C must be a number above 0"),
        (mapfit.LogisticRegression(solver="saga"), "solver must be one of"),
        (mapfit.LogisticRegression(class_weight={"x": 1}), "not a class"),
        (mapfit.CascadeSVC(kernel="cubic"), "kernel must be one of"),
        (mapfit.CascadeSVC(solver="libsvm", max_iter=3), "takes no max_iter"),
        (mapfit.Ridge(n_shards=0), "n_shards"),
        (mapfit.Ridge(engine="dask"), "engine must be one of"),
    ],
)
def test_bad_parameters_are_refused_by_name(estimator, complaint):
    with pytest.raises(mapfit.InputError, match=complaint):
        estimator.fit(*samples.classes())
