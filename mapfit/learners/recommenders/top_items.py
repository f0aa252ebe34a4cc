"""Each user's best items, among those that they have not rated."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from scipy import sparse

from mapfit.core.block import stack
from mapfit.core.errors import InputError
from mapfit.core.rounds import Round
from mapfit.data.dataset import Dataset
from mapfit.data.rows import Rows
from mapfit.data.shard import Shard
from mapfit.driver.scoring import prepare
from mapfit.engines import Session
from mapfit.models.model import Model
from mapfit.models.ratings import Ids, every_item
from mapfit.reducers import concatenate

CELLS = 1 << 22


def top_items(session: Session, model: Model, data: Dataset, count: int) -> Iterator[pa.Table]:
    """Tables of user, rank, item and prediction, in the order in which the users first appear.

    A user's covariates are those of their first row. A row with no item only names a user.
    """
    if "user" not in model.parameters:
        raise InputError(f"{model.learner} is not a recommender")
    if count < 1:
        raise InputError(f"the number of items must be at least 1, not {count}")
    encoding = model.encoding
    ids = Ids.of(encoding)
    chunks = session.run(
        Round(_rows, concatenate),
        prepare(session, model, data, None, labelled=False)[1],
        "reading the ratings",
    )
    if not chunks:
        raise InputError(f"{data.name}: there are no rows")
    numbers: dict[str, int] = {}

    def numbered(rows: Rows) -> np.ndarray:
        column = rows.categories[0]
        names = column.names()
        own = np.zeros(len(names), int)
        codes, firsts = np.unique(column.codes, return_index=True)
        for code in codes[np.argsort(firsts)]:
            known = encoding.lookups[0].number(names[code])
            name = encoding.categories[0][known] if known >= 0 else names[code]
            own[code] = numbers.setdefault(name, len(numbers))
        return own[column.codes]

    owners = np.concatenate([numbered(rows) for rows in chunks])
    X = sparse.csr_matrix(stack([encoding.features(rows) for rows in chunks]))
    rated = (
        sparse.csr_matrix((np.ones(len(owners)), (owners, np.arange(len(owners)))))
        @ X[:, ids.item_columns]
    )
    is_kept = np.ones(encoding.width)
    is_kept[ids.item_columns] = 0
    users = X[np.unique(owners, return_index=True)[1]] @ sparse.diags(is_kept)
    names = pa.array(numbers)
    items = pa.array(encoding.categories[1])
    count = min(count, ids.items)
    step = max(1, CELLS // ids.items)
    for start in range(0, len(names), step):
        scores = every_item(model.predictor, ids, users[start : start + step])
        scores[rated[start : start + step].nonzero()] = -np.inf
        best = np.sort(np.argpartition(-scores, count - 1, axis=1)[:, :count], axis=1)
        best = np.take_along_axis(
            best, np.argsort(-np.take_along_axis(scores, best, 1), 1, kind="stable"), 1
        )
        row, rank = np.nonzero(np.take_along_axis(scores, best, 1) > -np.inf)
        item = best[row, rank]
        yield pa.table(
            {
                "user": names.take(start + row),
                "rank": rank + 1,
                "item": items.take(item),
                "prediction": scores[row, item],
            }
        )


def _rows(shard: Shard) -> list[Rows]:
    return list(shard.rows())
