"""The estimators. `registry` lists them, and docs/architecture.md shows how to add one."""
