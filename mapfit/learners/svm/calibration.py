"""Platt scaling: probabilities fitted to decision values from five-fold cross-validation."""

import functools
from dataclasses import replace

import numpy as np

from mapfit.core.block import join
from mapfit.core.rounds import Round, combined
from mapfit.core.sampling import Fold
from mapfit.driver.job import Job
from mapfit.learners.svm.cascade import Cascade
from mapfit.mappers import svm
from mapfit.reducers import concatenate
from mapfit.solvers.svm.calibration import fit_sigmoid
from mapfit.solvers.svm.pairs import class_pairs, pair_table

FOLDS = 5
ROWS_PER_CLASS = 20_000


def sigmoids(job: Job, solved: Cascade, seed: int) -> np.ndarray:
    """Each pair's slope and offset. The folds start from the solved cascade, and share rounds."""
    folds = [Fold(k / FOLDS, (k + 1) / FOLDS, seed) for k in range(FOLDS)]
    cascades = job.drive(
        [solved.continued(replace(solved.trainer, held_out=fold)) for fold in folds]
    )
    share = np.minimum(ROWS_PER_CLASS / np.maximum(job.profile.class_rows, 1), 1)
    rounds = [
        Round(functools.partial(svm.held_out_scores, one.trainer, *one.support, share), concatenate)
        for one in cascades
    ]
    scored = job.session.run(combined(rounds), job.shards, "scoring held-out rows") or []
    table = pair_table(len(share))
    blocks = []
    for cascade, parts in zip(cascades, scored, strict=True):
        assert cascade.solution is not None
        blocks += [replace(part, X=part.X + cascade.solution.bias[table[part.y]]) for part in parts]
    rows = join(blocks)
    fitted = []
    for a, b in class_pairs(len(share)):
        pair = rows[(rows.y == a) | (rows.y == b)]
        scores = np.where(pair.y == a, pair.X[:, b - 1], pair.X[:, a])
        fitted.append(fit_sigmoid(scores, pair.y == a, pair.weight))
    return np.array(fitted).T
