"""Versioned, atomic publishing of models on local disk, HDFS and S3."""

from mapfit.store.versions import Shelf, Version, entries, resolve, shelves

__all__ = ["Shelf", "Version", "entries", "resolve", "shelves"]
