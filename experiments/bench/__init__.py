"""Each module times one family of work. docs/benchmarks.md gives the method and the figures."""
