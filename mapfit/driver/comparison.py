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
    if not (scanned := (session.scans or {}).get(scan_key(columns, schema))):
        shards = sharding.make_shards(session, columns, schema, n_shards)
        scanned = _scan(session, shards, shift=None), shards[0].side
    scan, side = scanned
    assert scan.trained is not None
    provenance = Provenance(_files(scan), scan.trained.finished())
    if side:
        provenance = dataclasses.replace(
            provenance, fold=side.fold, order=schema.order, cut=side.cut
        )
    return dataclasses.replace(model, provenance=provenance)


@dataclass(frozen=True)
class _Entry:
    contestant: Contestant
    shards: list[Shard]
    """The test rows' files, as its model reads them."""


class Comparison:
    """Scores a model beside a challenger, on what is left of `test`."""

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
        entry = (self._with_all_rows if is_held_out else self._without_trained_rows)(challenger)
        totals = self._run(evaluate_fair, entry, "comparing")
        fair = totals[0].notes["rows"] if totals[0] and totals[0].weight else 0
        _check_enough(fair, challenger.metrics["rows"], "it or the new model has")
        models = (self._incumbent.contestant.model, challenger)
        return [scoring.report(*pair, beta) for pair in zip(models, totals, strict=True)]

    def _run(self, mapper: Any, other: _Entry, name: str) -> Any:
        contestants = (self._incumbent.contestant, other.contestant)
        tasks = [
            (shard, dataclasses.replace(same, first=shard.first))
            for shard, same in zip(self._incumbent.shards, other.shards, strict=True)
        ]
        return self._session.run(Round(functools.partial(mapper, contestants), add), tasks, name)

    def _with_all_rows(self, model: Model) -> _Entry:
        model, shards = scoring.prepare(
            self._session, model, self._test, self._n_shards, labelled=True
        )
        return _Entry(Contestant(model), shards)

    def _without_trained_rows(self, model: Model) -> _Entry:
        record = model.provenance
        if record is None:  # The caller has made sure in another way.
            entry = self._with_all_rows(model)
            return _Entry(entry.contestant, sharding.counted(self._session, entry.shards))
        data = dataclasses.replace(self._test, holdout=None)
        names = Names([name for name, _ in Columns(data).sources[0].columns], data.name)
        order = record.order if record.order and record.order in names else None
        trained_base = model.encoding.index_base
        model, shards = scoring.prepare(
            self._session, model, data, self._n_shards, labelled=True, order=order
        )
        shift = functools.partial(fingerprints.index_shift, trained_base, model.encoding.index_base)
        scan = _scan(self._session, shards, shift)
        shards = sharding.positioned(shards, scan.shard_rows)
        found, edited = _find_files(self._session, shards, shift, record.files, _files(scan))

        # Where most rows repeat another's features, a repeat does not show that a row is a copy.
        # Rows are then new if the data has only grown, or if they come after the hold-out's cut.
        are_repeats_usual = record.trained.distinct < model.training["rows"] / 2
        has_only_grown = bool(self._test.holdout) and len(set(found[:, 1])) == len(record.files)
        are_others_new = are_repeats_usual and has_only_grown
        # The filter of a large model rejects many new rows. As many old ones are then left out,
        # so that they do not outweigh the new.
        is_filtered = not are_others_new and found[:, 2].sum() < sum(scan.shard_rows)
        passing = record.trained.share * record.trained.clear_share
        unseen = Unseen(
            found,
            edited,
            HoldoutSide(True, record.fold, record.cut) if record.fold or order else None,
            record.trained,
            shift,
            are_others_new,
            are_later_new=are_repeats_usual and order is not None,
            thinning=passing if is_filtered else 1.0,
        )
        return _Entry(Contestant(model, unseen), shards)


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
        whole = functools.reduce(Digest.then, parts)
        name = zlib.crc32(os.fsencode(os.path.basename(file.name)))
        files.append([whole.rows, name, *whole.values.tolist()])
    return np.array(files, np.uint64).reshape(-1, 4)


def _find_files(
    session: Session,
    shards: list[Shard],
    shift: Callable[[Rows], int],
    then: np.ndarray,
    now: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """`Unseen.found` and `Unseen.edited`, from the files that the model read and those read now.

    A file may turn up whole under any name, or at the start of a longer one of its own name.
    """
    old_rows, rows = (files[:, 0].astype(np.int64) for files in (then, now))
    old_starts, starts = (np.cumsum(counts) - counts for counts in (old_rows, rows))
    found = []
    alike = []  # Files that may hold an old one that was not found whole.
    for old, (count, name, digest, _) in enumerate(then):
        same = np.flatnonzero((now[:, 0] == count) & (now[:, 2] == digest))
        found += [(new, old) for new in same]
        if not len(same):
            has_grown = (now[:, 0] > count) & (now[:, 1] == name)
            has_labels = (now[:, 0] == count) & (now[:, 3] == then[old, 3])
            alike += [(new, old) for new in np.flatnonzero(has_grown | has_labels)]

    edited = []
    if alike:
        ends = np.array([(starts[new], starts[new] + old_rows[old]) for new, old in alike])
        mapper = functools.partial(fingerprints.digests_before, shift, ends.ravel())
        sums: Any = session.run(Round(mapper, add), shards, "hashing the files that changed")
        for (new, old), digests in zip(alike, sums[1::2] - sums[::2], strict=True):
            same_rows, same_labels = digests == shifted(then[old, 2:], int(starts[new]))
            if same_rows:
                found.append((new, old))
            elif same_labels and shards[0].schema.label:
                edited.append((new, old))

    def located(pairs: list[tuple[Any, int]]) -> np.ndarray:
        new, old = np.array(pairs, np.int64).reshape(-1, 2).T
        return np.column_stack([starts[new], old_starts[old], old_rows[old]])

    return located(found), located(edited)
