"""scikit-learn's text vectorizers as several steps, so that candidates which differ only in the
words that they keep, or in how they weigh them, count the words once."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer

from mapfit.learners.parameters import COUNT, NONE, estimator


def split_counting(stage: Any) -> list[Any]:
    """Steps that do what the stage does. Limits that are not valid are left for it to refuse."""
    if type(stage) not in (CountVectorizer, TfidfVectorizer) or stage.vocabulary is not None:
        return [stage]
    limits = (stage.min_df, stage.max_df)
    if not (COUNT | NONE).allows(stage.max_features) or not all(
        0 <= limit <= 1 if isinstance(limit, float) else COUNT.allows(limit) for limit in limits
    ):
        return [stage]
    steps = [CountVectorizer(), WordLimits()]
    if isinstance(stage, TfidfVectorizer):
        steps.append(TfidfTransformer())
    settings = stage.get_params()
    for step in reversed(steps):  # The counter gets what the later steps leave.
        step.set_params(**{key: settings.pop(key) for key in step.get_params().keys() & settings})
    return steps


@estimator
class WordLimits(TransformerMixin, BaseEstimator):
    """Keeps the columns of word counts that a vectorizer with these parameters would."""

    min_df: float = 1
    max_df: float = 1.0
    max_features: int | None = None

    def fit(self, X: Any, y: Any = None) -> "WordLimits":
        least, most = (
            limit * X.shape[0] if isinstance(limit, float) else limit
            for limit in (self.min_df, self.max_df)
        )
        documents = np.bincount(X.indices, minlength=X.shape[1])
        kept = np.flatnonzero((least <= documents) & (documents <= most))
        if not len(kept):
            raise ValueError("no word lies between min_df and max_df")
        self.kept_ = np.sort(kept[np.argsort(-np.ravel(X.sum(axis=0))[kept])[: self.max_features]])
        return self

    def transform(self, X: Any) -> Any:
        return X[:, self.kept_]
