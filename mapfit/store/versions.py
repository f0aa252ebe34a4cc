"""A model's versions and its live pointer.

    NAME/3/          an immutable version
    NAME/live/5/version   the pointer: the entry with the highest number names the live version
    NAME/.used/3     keeps the number from being given out again if the version is removed

Moving the pointer adds an entry under the next number. That can succeed only once, so two
publishers cannot both act on the same view of what is live.
"""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from mapfit.core import files, interrupts, manifest
from mapfit.core.errors import InputError, MapfitError
from mapfit.core.files import PathLike
from mapfit.store import atomic

if TYPE_CHECKING:
    from mapfit.models.model import Model


def entries(uri: str) -> list[str]:
    """The names in a folder, if it is one."""
    filesystem, path = files.locate(uri)
    try:
        return [entry.rstrip("/").rpartition("/")[2] for entry in filesystem.ls(path, detail=False)]
    except (FileNotFoundError, NotADirectoryError):
        return []


def _numbers(uri: str) -> list[int]:
    return sorted(int(name) for name in entries(uri) if re.fullmatch(r"[1-9][0-9]*", name))


@contextmanager
def opening_live() -> Iterator[None]:
    """To a publisher, a live model that cannot be opened is a failure, not bad input."""
    try:
        yield
    except InputError as error:
        raise MapfitError(f"the live model cannot be opened: {error}") from error


@dataclass(frozen=True)
class Version:
    stored_model: "StoredModel"
    number: int

    def __str__(self) -> str:
        return f"{self.stored_model.name}@{self.number}"

    def _read(self, file: str) -> bytes:
        return files.read(f"{self.stored_model.uri}/{self.number}/{file}")

    @cached_property
    def _manifest_text(self) -> bytes:
        try:
            return self._read(manifest.MANIFEST)
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(f"{self}: there is no such version") from None

    @cached_property
    def manifest(self) -> dict[str, Any]:
        return manifest.parse(str(self), self._manifest_text)

    @property
    def runs_on_phones(self) -> bool:
        return manifest.ONNX in self.manifest["files"]

    @property
    def needs_trust(self) -> str | None:
        """What those who load this version must do first, if it holds another library's types."""
        types = ",".join(self.manifest.get("trust", ()))
        return f"loading {self} needs MAPFIT_TRUST={types}" if types else None

    def checksum(self, name: str) -> str:
        listed = self.manifest["files"].get(name)
        return listed["sha256"] if listed else hashlib.sha256(self.file(name)).hexdigest()

    def file(self, name: str) -> bytes:
        if name == manifest.MANIFEST:
            return self._manifest_text
        return manifest.verified(str(self), self.manifest, name, self._read)

    def load(self) -> "Model":
        from mapfit.models.format import unpack

        return unpack(str(self), self.manifest, self._read)


class StoredModel:
    """All versions of one model."""

    def __init__(self, location: PathLike, name: str | None = None) -> None:
        """`name` is what messages call it."""
        self.name = name or str(location).rstrip("/")
        self.uri = files.absolute(location)

    def numbers(self) -> list[int]:
        return _numbers(self.uri)

    def versions(self) -> list[Version]:
        """Those that are complete. On S3, a publisher that died leaves a number without one."""
        numbers = (n for n in self.numbers() if manifest.MANIFEST in entries(f"{self.uri}/{n}"))
        return [Version(self, number) for number in numbers]

    def live(self) -> Version | None:
        return self._pointer()[1]

    def check_writable(self) -> None:
        """Fail now, rather than after training, if nothing could be published here.

        This first removes what killed publishers left, which may be what fills the disk.
        """
        atomic.check_scheme(self.uri)
        if re.search(r"@\d+$", self.uri):
            raise InputError(
                f"{self.name}: versions are numbered by the store, so leave out the @N"
            )
        if files.scheme(self.uri) == "s3":
            atomic.check_bucket(self.uri)
            self._remove_unfinished()
            return
        filesystem, path = files.locate(self.uri)
        for folder in (self.uri, f"{self.uri}/live"):
            atomic.remove_abandoned(folder)
        while not (is_there := filesystem.exists(path)) and path.count("/") > 1:
            path = path.rpartition("/")[0]
        if is_there and not filesystem.isdir(path):
            raise InputError(f"{self.name}: a model is a folder of versions, but {path} is a file")
        with atomic.drafted(files.sibling(self.uri, path), {}):
            pass

    def add(self, model: "Model") -> Version:
        """Store the next version, without making it live."""
        from mapfit.models.format import pack

        self.check_writable()
        with interrupts.guarded():
            contents = pack(model)
        with atomic.drafted(self.uri, contents) as draft:
            number = max([0, *self.numbers(), *_numbers(f"{self.uri}/.used")]) + 1
            while not draft.claim(str(number)):
                number += 1
        self._mark_used(number)
        return Version(self, number)

    def remove(self, version: Version) -> None:
        """Delete a version atomically. If it was live, the model then has no live version."""
        self._mark_used(version.number)
        filesystem, path = files.locate(self.uri)
        if version == self.live():
            filesystem.rm(f"{path}/live", recursive=True)
        folder = f"{path}/{version.number}"
        if files.scheme(self.uri) == "s3":
            filesystem.rm_file(f"{folder}/{manifest.MANIFEST}")
        else:
            filesystem.mv(folder, folder := f"{path}/.removed-{version.number}")
        filesystem.rm(folder, recursive=True)

    def _remove_unfinished(self) -> None:
        """S3 has no drafts. A publisher that died there leaves a version without a manifest."""
        filesystem, path = files.locate(self.uri)
        for number in set(self.numbers()) - set(_numbers(f"{self.uri}/.used")):
            with suppress(OSError):
                objects = filesystem.find(f"{path}/{number}", detail=True)
                is_complete = f"{path}/{number}/{manifest.MANIFEST}" in objects
                if not is_complete and all(map(atomic.is_stale, objects.values())):
                    self._mark_used(number)
                    filesystem.rm(list(objects))

    def _mark_used(self, number: int) -> None:
        filesystem, path = files.locate(f"{self.uri}/.used")
        if files.scheme(self.uri) != "s3":
            filesystem.makedirs(path, exist_ok=True)
        with files.writing_to(self.uri):
            filesystem.pipe_file(f"{path}/{number}", b"")

    def promote(
        self, version: Version, objection: Callable[[Version], str | None] | None = None
    ) -> str | None:
        """Make a version live, unless `objection(live version)` gives a reason. Returns that."""
        atomic.check_scheme(self.uri)
        with atomic.drafted(f"{self.uri}/live", {"version": b"%d\n" % version.number}) as draft:
            while True:
                with opening_live():
                    entry, live = self._pointer()
                if objection and live and (reason := objection(live)):
                    return reason
                if draft.claim(str(entry + 1)):
                    return None

    def publish(
        self, model: "Model", gate: Callable[[Version], str | None] | None = None
    ) -> tuple[Version, str | None]:
        """Store a model and make it live. Returns its version, and the reason if it is not live."""
        from mapfit.models.external import untrusted

        version = self.add(model)

        def objection(live: Version) -> str | None:
            if live.number > version.number:
                return f"{live} was published meanwhile"
            types = set(untrusted(version.manifest["trust"]))
            with opening_live():
                if not version.runs_on_phones and live.runs_on_phones:
                    return (
                        f"phones can run {live}, but not this version:"
                        f" {version.manifest['onnx']['error']}"
                    )
                if types and types - set(live.manifest.get("trust", ())):
                    return f"{version.needs_trust}. Set that wherever it is used, and promote it"
            return gate(live) if gate else None

        return version, self.promote(version, objection)

    def _pointer(self) -> tuple[int, Version | None]:
        if not (last := max(_numbers(f"{self.uri}/live"), default=0)):
            return 0, None
        try:
            return last, Version(self, int(files.read(f"{self.uri}/live/{last}/version")))
        except (ValueError, FileNotFoundError):
            raise InputError(
                f"{self.name} is damaged: remove its unreadable pointer, live/{last}"
            ) from None


def resolve(location: PathLike) -> Version:
    """The version that NAME@N pins, or the live version of NAME."""
    if pinned := re.fullmatch(r"(.+)@([0-9]+)", str(location)):
        return Version(StoredModel(pinned[1]), int(pinned[2]))
    stored_model = StoredModel(location)
    if live := stored_model.live():
        return live
    if versions := stored_model.versions():
        raise InputError(
            f"{stored_model.name} has no live version: run mapfit promote {versions[-1]}"
        )
    raise InputError(f"{stored_model.name}: there is no model here")


def stored_models(store: PathLike) -> list[StoredModel]:
    """The models in a store. A model's own folder counts as a store of one."""
    root = StoredModel(store)
    filesystem, path = files.locate(root.uri)
    if not filesystem.exists(path):
        raise InputError(f"{root.name}: no such folder")
    inside = [
        StoredModel(f"{root.name}/{name}")
        for name in sorted(entries(root.uri))
        if not name.startswith(".")
    ]
    return [stored_model for stored_model in (root, *inside) if stored_model.versions()]
