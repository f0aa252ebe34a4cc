"""Fitted models: prediction, the file format and exports. None of it needs an engine."""
