"""Generalised linear models: least squares, logistic regression, linear SVMs and count models."""
