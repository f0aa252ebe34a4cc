"""The drivers: jobs that run rounds, and the estimators that are built on them."""
