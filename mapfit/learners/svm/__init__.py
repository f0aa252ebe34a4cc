"""Kernel support vector machines, trained by a cascade."""
