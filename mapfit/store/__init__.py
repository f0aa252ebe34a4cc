"""Versioned, atomic publishing of models on local disk, HDFS and S3."""

from mapfit.store.versions import Shelf, Version, entries, opening_live, resolve, shelves

__all__ = ["Shelf", "Version", "entries", "opening_live", "resolve", "shelves"]
