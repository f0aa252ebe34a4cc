"""Scores as partials: each is computed on a block, merged by `reducers.add`, and then reported."""

LOWER_IS_BETTER = frozenset({"rmse", "mae", "log_loss"})
HIGHER_IS_BETTER = frozenset({"accuracy", "precision", "recall", "f1", "mcc", "auc", "r2"})
