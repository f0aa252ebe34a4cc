"""Generalised linear models: losses, their sums over rows, and the fit that asks for those sums."""
