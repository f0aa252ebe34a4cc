"""Finding a table's column by its name."""

from collections.abc import Sequence

from mapfit.core.errors import InputError, quote


def folded(name: str) -> str:
    return "_".join(name.casefold().replace("_", " ").split())


class Names:
    """A table's column names. A name matches exactly, or else apart from letter case and spaces."""

    def __init__(self, names: Sequence[str], owner: str) -> None:
        self.names = list(names)
        self._owner = owner
        self._places: dict[tuple[bool, str], list[int]] = {}
        for place, name in enumerate(names):
            for key in ((True, name), (False, folded(name))):
                self._places.setdefault(key, []).append(place)

    def _matches(self, name: str) -> list[int]:
        return self._places.get((True, name)) or self._places.get((False, folded(name)), [])

    def __contains__(self, name: str) -> bool:
        return bool(self._matches(name))

    def index(self, name: str) -> int:
        matches = self._matches(name)
        if len(matches) > 1:
            raise InputError(f"{self._owner}: {len(matches)} columns are named {quote(name)}")
        if not matches:
            shown = ", ".join(map(quote, self.names[:30])) + (
                ", ..." if len(self.names) > 30 else ""
            )
            raise InputError(
                f"{self._owner}: no column is named {quote(name)}. The columns are {shown}"
            )
        return matches[0]

    def exact(self, name: str) -> str:
        return self.names[self.index(name)]
