"""Recommenders for tables of (user, item, rating).

With one chunk, the result does not depend on the shards. With more, the rows are split at random,
and the chunks' predictions are averaged (Yancey and Matloff, 2018).
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from mapfit.core.errors import InputError
from mapfit.data.arrow_types import as_table
from mapfit.data.dataset import Dataset
from mapfit.data.rows import spelling
from mapfit.driver import inputs
from mapfit.driver.job import Job, job
from mapfit.engines import EngineLike, Session, session
from mapfit.learners.base import DataNeeds, Regressor
from mapfit.learners.parameters import COUNT, Rule, estimator
from mapfit.learners.recommenders.top_items import top_items
from mapfit.models.base import Predictor
from mapfit.models.ensembles import Ensemble, Member
from mapfit.models.ratings import Ids


def _ids(column: np.ndarray) -> pa.Array:
    """An array's column of users or items. None and NaN are missing."""
    if column.dtype != object:
        return pa.array(column)
    return pa.array([None if one is None or one != one else spelling(one) for one in column])


@dataclass(frozen=True)
class RatingNeeds(DataNeeds):
    ids: tuple[str, str]
    """The columns of the user and the item."""
    covariates: tuple[str, ...] | None
    """None if the estimator takes none."""

    def table(self, X: Any) -> Any:
        """An array becomes a table of the two columns."""
        if isinstance(X, Dataset) or inputs.is_spark_frame(X) or as_table(X) is not None:
            return X
        if hasattr(X, "iloc") and X.shape[1:] == (2,):
            return X.set_axis(list(self.ids), axis=1)
        X = X if isinstance(X, np.ndarray) else np.array(X, object)  # Floats would merge long ids.
        if X.ndim != 2 or X.shape[1] != 2:
            raise InputError("X must be a table, or an array of two columns: the user and the item")
        return pa.table([_ids(column) for column in X.T], names=list(self.ids))

    def dataset(self, live: Session, X: Any, y: Any = None, weight: Any = None) -> Dataset:
        return super().dataset(live, self.table(X), y, weight)

    @contextmanager
    def job(self, engine: EngineLike, X: Any, y: Any = None, weight: Any = None) -> Iterator[Job]:
        with session(engine) as live:
            data = self.dataset(live, X, y, weight)
            if self.covariates is None and set(data.features) - set(self.ids):
                raise InputError("this recommender takes no covariates: use MixedEffects")
            if data.through or data.text:
                raise InputError("a recommender takes no steps and no text")
            label = data.label or (None if data.memory and y is not None else "rating")
            others = () if self.covariates is None else (*self.covariates, *data.features)
            features = (*self.ids, *others)
            data = replace(data, label=label, features=features, ids=self.ids, scale="standard")
            with job(data, task=self.task, engine=live, n_shards=self.n_shards) as prepared:
                yield prepared


@estimator
class Recommender(Regressor):
    """A model of ratings.

    In files, the label is `rating` unless another is named. An unknown user or item gets a
    baseline.

    Parameters
    ----------
    user : str
        The column of users, of any type. In an array, users are the first of two columns.
    item : str
        The column of items, of any type.
    n_chunks : int
        With more than one, the ratings are split at random and the predictions averaged.
    random_state : int or RandomState
        Seeds the chunks, and any random start. None means 0.

    Attributes
    ----------
    users_ : list of str
        The users that training saw.
    items_ : list of str
        The items that training saw.
    """

    _rules: ClassVar[dict[str, Rule]] = {"n_chunks": COUNT}
    _: KW_ONLY
    user: str = "user"
    item: str = "item"
    n_chunks: int = 1
    random_state: Any = None

    def recommend(self, X: Any, n: int = 10) -> pa.Table:
        """For each user in the ratings `X`, the best `n` items that they have not rated there.

        Returns
        -------
        pyarrow.Table
            Columns user, rank, item and prediction.
        """
        with session(self._engine_for(X)) as live:
            data = inputs.as_dataset(live, self.data_needs().table(X))
            return pa.concat_tables(top_items(live, self._model, data, n))

    def _scores(self, X: Any) -> np.ndarray:
        return super()._scores(self.data_needs().table(X))

    def data_needs(self) -> RatingNeeds:
        ids = (str(self.user), str(self.item))
        return RatingNeeds("regress", self.n_shards, "standard", True, ids, self._covariates())

    def _covariates(self) -> tuple[str, ...] | None:
        return None

    def _checked_ids(self, job: Job) -> Ids:
        if self.n_chunks > max(1, job.profile.rows // 50):
            raise InputError(f"{job.profile.rows} ratings are too few for {self.n_chunks} chunks")
        return Ids.of(job.encoding)

    def _combined(self, predictors: Sequence[Predictor], weights: Sequence[float]) -> Predictor:
        members = list(map(Member, predictors, weights))
        return Ensemble(members, "average") if len(members) > 1 else predictors[0]

    @property
    def users_(self) -> list[str]:
        return self._model.encoding.categories[0]

    @property
    def items_(self) -> list[str]:
        return self._model.encoding.categories[1]
