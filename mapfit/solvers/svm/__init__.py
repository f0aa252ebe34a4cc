"""Kernels and the dual solvers of support vector machines."""
