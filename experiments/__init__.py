"""Benchmarks and experiments. Each has a Makefile target."""
