"""Scores as partials: each is computed on a block, merged by `reducers.add`, and then reported."""

RATES = (
    "precision",
    "recall",
    "f1",
    "fbeta",
    "g_measure",
    "false_positive_rate",
    "false_negative_rate",
)
"""Those of the second of two classes, or else the average over all classes."""
METRICS = {
    "classify": ("accuracy", *RATES, "mcc", "log_loss", "auc"),
    "regress": ("rmse", "mae", "r2"),
    "unsupervised": ("distortion",),
}
ALL_METRICS = [name for names in METRICS.values() for name in names]
LOWER_IS_BETTER = frozenset(
    {"rmse", "mae", "log_loss", "distortion", "false_positive_rate", "false_negative_rate"}
)
