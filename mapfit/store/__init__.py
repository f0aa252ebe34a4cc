"""Versioned, atomic publishing of models on local disk, HDFS and S3."""

from mapfit.store.versions import (
    StoredModel,
    Version,
    entries,
    opening_live,
    resolve,
    stored_models,
)

__all__ = ["StoredModel", "Version", "entries", "opening_live", "resolve", "stored_models"]
