"""A column that holds whole feature vectors: lists of numbers, or Spark ML's vectors."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from mapfit.core.block import Matrix
from mapfit.core.errors import BadValue
from mapfit.core.limits import MAX_FEATURE_INDEX
from mapfit.data import values
from mapfit.data.arrow_types import is_vector, simplified
from mapfit.data.notation import Notation


def to_matrix(column: pa.Array | pa.ChunkedArray) -> Matrix:
    """A dense array, or a CSR matrix if any of Spark's vectors is sparse."""
    column = simplified(column)
    if not is_vector(column.type):
        raise BadValue(0, f"its values are of type {column.type}, not vectors")
    if column.null_count:
        raise BadValue(pc.index(column.is_null(), True).as_py(), "the vector is missing")
    is_struct = pa.types.is_struct(column.type)
    lists = column.field("values") if is_struct else column
    data = np.array(values.numbers(lists.flatten(), Notation()))
    lengths = pc.list_value_length(lists).to_numpy()
    indptr = np.append(0, np.cumsum(lengths))
    if not (finite := np.isfinite(data)).all():
        row = int(np.searchsorted(indptr, finite.argmin(), "right")) - 1
        raise BadValue(row, "the vector holds a value that is not a finite number")
    is_sparse = column.field("type").to_numpy() == 0 if is_struct else np.zeros(len(column), bool)
    widths = (
        np.where(is_sparse, column.field("size").fill_null(0), lengths) if is_struct else lengths
    )
    if (odd := widths != widths[0]).any():
        raise BadValue(
            int(odd.argmax()), f"a vector of length {widths[odd][0]} follows one of {widths[0]}"
        )
    if widths[0] > MAX_FEATURE_INDEX:
        raise BadValue(0, f"the vector is longer than the limit of {MAX_FEATURE_INDEX:,}")
    if not is_sparse.any():
        return data.reshape(len(column), widths[0])
    indices = np.arange(len(data)) - np.repeat(indptr[:-1], lengths)
    indices[np.repeat(is_sparse, lengths)] = column.field("indices").filter(is_sparse).flatten()
    if len(indices) and not 0 <= indices.min() <= indices.max() < widths[0]:
        raise BadValue(0, "a sparse vector has an index beyond its size")
    matrix = sparse.csr_matrix((data, indices, indptr), shape=(len(column), widths[0]))
    matrix.sum_duplicates()
    return matrix
