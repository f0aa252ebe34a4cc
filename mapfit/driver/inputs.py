"""Arrays, sparse matrices and data frames, checked and wrapped as data sets."""

import sys
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from mapfit.core.errors import InputError
from mapfit.data.arrow_types import as_table
from mapfit.data.columns import Task
from mapfit.data.dataset import Dataset
from mapfit.data.rows import Categorical
from mapfit.data.sources import MemorySource
from mapfit.engines import Session
from mapfit.engines.spark import write_parquet


def is_spark_frame(X: Any) -> bool:
    return "pyspark" in sys.modules and hasattr(X, "sparkSession") and hasattr(X, "write")


def as_dataset(
    session: Session, X: Any, y: Any = None, sample_weight: Any = None, task: Task | None = None
) -> Dataset:
    """With a Spark data frame, `y` and `sample_weight` name columns."""
    if is_spark_frame(X):
        if not all(name is None or isinstance(name, str) for name in (y, sample_weight)):
            raise InputError(
                "with a Spark data frame, y and sample_weight are names of its columns"
            )
        if (key := (id(X), y, sample_weight)) not in session.staged:
            folder = f"{session.folder()}/frame"
            label_column = (y.rpartition(">")[0] or y) if y else None
            write_parquet(X, [label_column, sample_weight], folder)
            session.staged[key] = folder, X  # Holding the frame keeps its id from being reused.
        return Dataset((session.staged[key][0],), label=y, weight=sample_weight, scale="none")
    if isinstance(X, Dataset):
        if y is not None or sample_weight is not None:
            raise InputError("a data set names its own label and weight: see mapfit.read")
        return X
    features = checked_features(X, finite=False)
    label, classes = _label(y, task, features.shape[0])
    source = MemorySource.of(features, label, _weights(sample_weight, features.shape[0]))
    if source.frame is not None:
        declared = tuple(
            field.name for field in source.frame.schema if pa.types.is_dictionary(field.type)
        )
        return Dataset(memory=source, categorical=declared, scale="none", classes=classes)
    return Dataset(memory=source, classes=classes)


def checked_features(X: Any, finite: bool = True) -> Any:
    """An Arrow table if the columns have names, or else a float array or CSR matrix."""
    from sklearn.utils import check_array

    if (table := as_table(X)) is not None:
        return table
    X = check_array(
        X,
        accept_sparse="csr",
        dtype=np.float64 if sparse.issparse(X) else (np.float64, np.float32),
        ensure_all_finite=finite,
        input_name="X",
    )
    if not sparse.issparse(X):
        return X
    X = sparse.csr_matrix(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def _label(y: Any, task: Task | None, rows: int) -> tuple[Any, np.ndarray | None]:
    from sklearn.utils import assert_all_finite, column_or_1d
    from sklearn.utils.multiclass import check_classification_targets

    if y is None or task == "unsupervised":
        if task in ("classify", "regress"):
            raise InputError("this estimator requires y to be passed, but the target y is None")
        return None, None
    if hasattr(dtype := getattr(y, "dtype", None), "numpy_dtype") and not y.isna().any():
        y = y.to_numpy(dtype.numpy_dtype)  # type: ignore[union-attr]  # Or it would become floats.
    y = column_or_1d(y, warn=True)
    if len(y) != rows:
        raise InputError(
            f"Found input variables with inconsistent numbers of samples: {[rows, len(y)]}"
        )
    if task != "classify" and (task or y.dtype.kind not in "OSU"):
        y = y.astype(np.float64, copy=False)
        assert_all_finite(y, input_name="y")
        return y, None
    assert_all_finite(y, input_name="y")
    try:
        classes = np.unique(y)
    except TypeError as error:
        raise InputError(
            f"the labels in y are of mixed types, or some are missing: {error}"
        ) from error
    # Repeated, because scikit-learn warns when most labels are different.
    check_classification_targets(np.tile(classes, 3))
    codes = np.searchsorted(classes, y).astype(np.int32)
    return Categorical(codes, np.arange(len(classes))), classes


def _weights(sample_weight: Any, rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weight = np.asarray(sample_weight, np.float64)
    weight = np.full(rows, weight) if weight.ndim == 0 else weight
    if weight.shape != (rows,):
        raise InputError(f"sample_weight.shape == {weight.shape}, expected {(rows,)}")
    if not (np.isfinite(weight) & (weight >= 0)).all():
        raise InputError("every sample_weight must be finite and not negative")
    return weight
