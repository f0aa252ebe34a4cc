import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize

import mapfit
from mapfit.core import files
from mapfit.solvers.als import solve_rows

MODELS = [mapfit.MixedEffects, mapfit.ALS, mapfit.NearestUsers]


def ratings(users=60, items=25, seed=0):
    random = np.random.default_rng(seed)
    tastes, traits, age = (
        random.random((users, 2)) * 2,
        random.random((items, 2)) * 2,
        random.integers(18, 70, users),
    )
    user, item = np.nonzero(random.random((users, items)) < 0.5)
    rating = (
        (tastes[user] * traits[item]).sum(axis=1)
        + age[user] / 50
        + random.normal(0, 0.1, len(user))
    )
    return pd.DataFrame(
        {"user": [f"u{n}" for n in user], "item": item + 100, "age": age[user], "rating": rating}
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("shape", [(20, 12), (9, 22)])
def test_the_mixed_model_matches_statsmodels(shape):
    frame = ratings(*shape)
    model = mapfit.MixedEffects(covariates=["age"], n_shards=3).fit(mapfit.read(frame))
    effects = {"item": "0 + C(item)", "user": "0 + C(user)"}
    peer = sm.MixedLM.from_formula(
        "rating ~ age", frame, groups=np.ones(len(frame)), vc_formula=effects
    ).fit(reml=False, method="powell", xtol=1e-8, ftol=1e-12)
    assert model.objective_ == pytest.approx(-2 * peer.llf, abs=1e-4)
    assert model.variances_ == pytest.approx(
        {"item": peer.vcomp[0], "user": peer.vcomp[1], "noise": peer.scale}, rel=2e-3
    )
    assert model.coef_[0] == pytest.approx(peer.params["age"], rel=1e-3)
    np.testing.assert_allclose(model.predict(frame), peer.fittedvalues, atol=1e-3)


@pytest.mark.parametrize("nonnegative", [False, True])
def test_a_half_step_is_a_penalised_least_squares_fit(nonnegative):
    random = np.random.default_rng(0)
    fixed, values, weights = random.normal(size=(9, 3)), random.normal(size=9), random.random(9)
    solved, errors = solve_rows(
        np.array([0, 9]), np.arange(9), values, weights, fixed, np.zeros(9), 0.1, nonnegative
    )
    design, target = (
        np.vstack([fixed * weights[:, None] ** 0.5, (0.1 * weights.sum()) ** 0.5 * np.eye(3)]),
        np.append(values * weights**0.5, [0] * 3),
    )
    np.testing.assert_allclose(
        solved[0],
        optimize.nnls(design, target)[0] if nonnegative else np.linalg.lstsq(design, target)[0],
        atol=1e-6,
    )
    assert errors == pytest.approx(weights @ (values - fixed @ solved[0]) ** 2)


@pytest.mark.parametrize("nonnegative", [False, True])
def test_factors_recover_a_low_rank_table_whatever_the_shards(nonnegative):
    train, test = mapfit.read(ratings()).split(0.15)
    one, five = (
        mapfit.ALS(3, alpha=0.005, max_iter=30, nonnegative=nonnegative, n_shards=shards).fit(train)
        for shards in (1, 5)
    )
    assert one.evaluate(test)["rmse"] < 0.2 and one.evaluate(train)["rmse"] == pytest.approx(
        one.objective_
    )
    np.testing.assert_allclose(one.item_factors_, five.item_factors_, atol=1e-8)
    assert (min(one.user_factors_.min(), one.item_factors_.min()) > -1e-12) == nonnegative


def test_nearest_users_match_a_plain_loop():
    frame = ratings(20, 12)
    table, model = (
        frame.pivot(index="user", columns="item", values="rating"),
        mapfit.NearestUsers(3).fit(mapfit.read(frame)),
    )
    for user, item in [("u0", 100), ("u3", 105), ("u7", 111)]:
        likeness = (
            (1 / (1 + ((table - table.loc[user]) ** 2).mean(axis=1)))[table[item].notna()]
            .drop(user, errors="ignore")
            .nlargest(3)
        )
        expected = table.loc[user].mean() + np.average(
            (table[item] - table.mean(axis=1))[likeness.index], weights=likeness
        )
        assert model.predict([[user, item]]) == pytest.approx(
            [np.clip(expected, frame["rating"].min(), frame["rating"].max())]
        )


@pytest.mark.filterwarnings("ignore::mapfit.FitWarning")
@pytest.mark.parametrize("make", MODELS)
@pytest.mark.parametrize("chunks", [1, 2])
def test_strangers_get_baselines_and_top_items_are_the_best_unrated(make, chunks, tmp_path):
    frame = ratings()
    model = make(n_chunks=chunks).fit(frame[["user", "item"]].to_numpy(), frame["rating"])
    model = mapfit.load(mapfit.save(model, tmp_path / "m"))
    means = frame.groupby("item")["rating"].mean()
    best, worst, neither = model.predict(
        [["new", means.idxmax()], ["new", means.idxmin()], ["new", 999]]
    )
    assert best > neither > worst and neither == pytest.approx(frame["rating"].mean(), abs=0.2)

    top = model.recommend(frame, 3).to_pandas().query("user == 'u5'")
    unrated = np.setdiff1d(means.index, frame.query("user == 'u5'")["item"])
    predicted = pd.Series(
        model.predict([["u5", item] for item in unrated]), unrated.astype(str)
    ).nlargest(3)
    assert top["item"].tolist() == predicted.index.tolist()
    np.testing.assert_allclose(top["prediction"], predicted)


def test_recommending_and_coverage_on_the_command_line(cli):
    frame = ratings().rename(columns={"user": "who", "item": "what"})
    frame.to_csv("ratings.csv", index=False)
    assert "no column is named 'user'" in cli("train", "als", "ratings.csv", "--model", "m").refusal
    assert (
        cli(
            "train", "als", "ratings.csv", "-p", "user=who", "-p", "item=what", "--model", "m"
        ).status
        == 0
    )
    frame.replace({"who": {"u0": "=stranger"}}).to_csv("later.csv", index=False)
    assert (
        cli("evaluate", "m", "later.csv", "--json").json["unseen"] == (frame["who"] == "u0").sum()
    )
    top = pd.read_csv(io.StringIO(cli("recommend", "m", "later.csv", "--top", 2).out))
    assert (
        list(top) == ["user", "rank", "item", "prediction"]
        and len(top) == 120
        and top["user"][0] == "'=stranger"
    )
    cli(
        "train", "ridge", "ratings.csv", "--label", "rating", "--features", "age", "--model", "line"
    )
    assert "not a recommender" in cli("recommend", "line", "ratings.csv").refusal


def test_many_shards_do_not_multiply_the_files_that_factors_need(monkeypatch):
    random, written, write = np.random.default_rng(0), [], files.write
    X, y = random.integers(30, size=(2_000, 2)), random.normal(size=2_000)
    monkeypatch.setattr(files, "write", lambda *given: written.append(1) or write(*given))
    many = mapfit.ALS(2, n_shards=200, engine=mapfit.LocalEngine(n_jobs=2)).fit(X, y)
    assert len(written) == 2 * 2 * 2
    np.testing.assert_allclose(many.predict(X), mapfit.ALS(2).fit(X, y).predict(X), atol=1e-8)
