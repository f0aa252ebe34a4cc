"""Comparing two models fairly: on the same rows, and only on rows that neither has trained on."""

import dataclasses
import functools
import itertools
import os
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mapfit.core.errors import InputError
from mapfit.core.rounds import Round
from mapfit.data.columns import Columns
from mapfit.data.dataset import Dataset
from mapfit.data.names import Names
from mapfit.data.rows import Rows
from mapfit.data.shard import HoldoutSide, Shard
from mapfit.driver import scoring, sharding
from mapfit.driver.job import scan_key
from mapfit.engines import Session
from mapfit.mappers import fingerprints
from mapfit.mappers.comparison import Contestant, Unseen, count_fair, evaluate_fair
from mapfit.mappers.fingerprints import Digest, Scan, shifted
from mapfit.models.model import Model
from mapfit.models.provenance import Provenance
from mapfit.reducers import add

FEWEST_ROWS = 10
"""If leaving out trained rows leaves fewer than this, a comparison is refused."""


def with_provenance(session: Session, model: Model, data: Dataset, n_shards: int | None) -> Model:
    """The model with a record of `data`, the files that it was trained on.

    This takes a round, unless the fit's survey hashed the rows: see `Session.scans`.
    """
    columns = Columns(data)
    schema = columns.for_model(model.encoding, labelled=True)
    if scanned := (session.scans or {}).get(scan_key(columns, schema)):
        scan, side = scanned
    else:
        shards = sharding.make_shards(session, columns, schema, n_shards)
        scan = _scan(session, shards, shift=None)
        side = shards[0].side
    assert scan.trained is not None
    provenance = Provenance(_files(scan), scan.trained.finished())
    if side:
        provenance = dataclasses.replace(
            provenance, fold=side.fold, order=schema.order, cut=side.cut
        )
    return dataclasses.replace(model, provenance=provenance)


@dataclass(frozen=True)
class _Prepared:
    contestant: Contestant
    shards: list[Shard]
    """The test rows' files, as its model reads them."""


class Comparison:
    """Scores a model and a challenger on the rows of `test` that neither has trained on."""

    def __init__(self, session: Session, model: Model, test: Dataset, n_shards: int | None) -> None:
        self._session = session
        self._test = test
        self._n_shards = n_shards
        self._incumbent = self._without_trained_rows(model)

    def check(self) -> None:
        """Refuse, before there is a challenger, if the model has trained on nearly all the rows."""
        everything = self._with_all_rows(self._incumbent.contestant.model)
        fair, total = self._run(count_fair, everything, "counting unseen rows")
        _check_enough(fair, total, "it has")

    def reports(self, challenger: Model, beta: float) -> list[dict[str, Any]]:
        """All metrics of the model, and of a challenger that was trained beside `test`."""
        is_held_out = self._test.holdout is not None
        prepare = self._with_all_rows if is_held_out else self._without_trained_rows
        totals = self._run(evaluate_fair, prepare(challenger), "comparing")
        fair = totals[0].counts["rows"] if totals[0] and totals[0].weight else 0
        _check_enough(fair, challenger.metrics["rows"], "it or the new model has")
        models = (self._incumbent.contestant.model, challenger)
        return [scoring.report(*pair, beta) for pair in zip(models, totals, strict=True)]

    def _run(self, mapper: Any, other: _Prepared, name: str) -> Any:
        contestants = (self._incumbent.contestant, other.contestant)
        tasks = [
            (shard, dataclasses.replace(same, first=shard.first))
            for shard, same in zip(self._incumbent.shards, other.shards, strict=True)
        ]
        return self._session.run(Round(functools.partial(mapper, contestants), add), tasks, name)

    def _with_all_rows(self, model: Model) -> _Prepared:
        model, shards = scoring.prepare(
            self._session, model, self._test, self._n_shards, labelled=True
        )
        return _Prepared(Contestant(model), shards)

    def _without_trained_rows(self, model: Model) -> _Prepared:
        provenance = model.provenance
        if provenance is None:  # The caller has checked that the test rows are unseen.
            prepared = self._with_all_rows(model)
            return _Prepared(prepared.contestant, sharding.counted(self._session, prepared.shards))
        data = dataclasses.replace(self._test, holdout=None)
        names = Names([name for name, _ in Columns(data).sources[0].columns], data.name)
        order = provenance.order if provenance.order and provenance.order in names else None
        trained_base = model.encoding.index_base
        model, shards = scoring.prepare(
            self._session, model, data, self._n_shards, labelled=True, order=order
        )
        shift = functools.partial(fingerprints.index_shift, trained_base, model.encoding.index_base)
        scan = _scan(self._session, shards, shift)
        shards = sharding.positioned(shards, scan.shard_rows)
        matched, edited = _find_files(self._session, shards, shift, provenance.files, _files(scan))

        # Where most rows repeat another's features, a repeat does not show that a row is a copy.
        # Rows are then new if the data has only grown, or if they come after the hold-out's cut.
        are_repeats_usual = provenance.trained.distinct < model.training["rows"] / 2
        has_only_grown = bool(self._test.holdout) and len(set(matched[:, 1])) == len(
            provenance.files
        )
        are_others_new = are_repeats_usual and has_only_grown
        # A large model's filter also rejects many rows that are new. The same share of its own
        # held-out rows is then dropped, so that these do not outweigh the new rows.
        is_filtered = not are_others_new and matched[:, 2].sum() < sum(scan.shard_rows)
        passing = provenance.trained.share * provenance.trained.clear_share
        has_holdout = provenance.fold or order
        unseen = Unseen(
            matched,
            edited,
            HoldoutSide(True, provenance.fold, provenance.cut) if has_holdout else None,
            provenance.trained,
            shift,
            are_others_new,
            are_later_new=are_repeats_usual and order is not None,
            thinning=passing if is_filtered else 1.0,
        )
        return _Prepared(Contestant(model, unseen), shards)


def _check_enough(fair: int, total: int, subject: str) -> None:
    if fair < min(total, FEWEST_ROWS):
        raise InputError(
            f"{subject} trained on {total - fair:,} of the {total:,} test rows, or on rows that"
            " cannot be told from them"
        )


def _scan(session: Session, shards: list[Shard], shift: Callable[[Rows], int] | None) -> Scan:
    mapper = functools.partial(fingerprints.scan, shift=shift)
    scan = session.run(Round(mapper, add), shards, "hashing the rows")
    assert scan is not None
    return scan


def _files(scan: Scan) -> np.ndarray:
    """The scanned files, in the form of `Provenance.files`."""
    files = []
    for file, parts in itertools.groupby(scan.digests, lambda digest: digest.file):
        whole = functools.reduce(Digest.followed_by, parts)
        name = zlib.crc32(os.fsencode(os.path.basename(file.name)))
        files.append([whole.rows, name, *whole.values.tolist()])
    return np.array(files, np.uint64).reshape(-1, 4)


def _find_files(
    session: Session,
    shards: list[Shard],
    shift: Callable[[Rows], int],
    old_files: np.ndarray,
    new_files: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """`Unseen.matched` and `Unseen.edited`, from the files that the model read and those read now.

    A file may turn up whole under any name, or at the start of a longer one of its own name.
    """
    old_rows, rows = (files[:, 0].astype(np.int64) for files in (old_files, new_files))
    old_starts, starts = (np.cumsum(counts) - counts for counts in (old_rows, rows))
    new_counts, new_names, new_digests, new_labels = new_files.T
    matched = []
    possible = []  # (new, old) pairs in which the new file may be the old one, grown or edited.
    for old, (count, name, digest, labels) in enumerate(old_files):
        same = np.flatnonzero((new_counts == count) & (new_digests == digest))
        matched += [(new, old) for new in same]
        if not len(same):
            has_grown = (new_counts > count) & (new_names == name)
            has_same_labels = (new_counts == count) & (new_labels == labels)
            possible += [(new, old) for new in np.flatnonzero(has_grown | has_same_labels)]

    edited = []
    if possible:
        ends = np.array([(starts[new], starts[new] + old_rows[old]) for new, old in possible])
        mapper = functools.partial(fingerprints.digests_before, shift, ends.ravel())
        sums: Any = session.run(Round(mapper, add), shards, "hashing the files that changed")
        for (new, old), digests in zip(possible, sums[1::2] - sums[::2], strict=True):
            same_rows, same_labels = digests == shifted(old_files[old, 2:], int(starts[new]))
            if same_rows:
                matched.append((new, old))
            elif same_labels and shards[0].schema.label:
                edited.append((new, old))

    def located(pairs: list[tuple[Any, int]]) -> np.ndarray:
        new, old = np.array(pairs, np.int64).reshape(-1, 2).T
        return np.column_stack([starts[new], old_starts[old], old_rows[old]])

    return located(matched), located(edited)
