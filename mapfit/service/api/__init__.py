"""The HTTP layer: one module for each group of endpoints."""
