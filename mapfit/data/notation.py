"""How a text spells its numbers and dates: the decimal mark, and the order of day and month."""

import functools
import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from mapfit.core.plain import plain
from mapfit.data import dates

_NUMBER_LIKE = re.compile(
    r"(?i)[-+\u2212(]?[$€£¥]?\s?[-+\u2212]?(\d[\d.,'\u2019_\s]*|[.,]\d+|inf(inity)?)(e[-+]?\d+)?"
    r"\s?[$€£¥%)-]?|true|false"
)


@plain("notation")
@dataclass(frozen=True)
class Notation:
    """A field is None where the text does not show it, and no option gives it."""

    decimal: str | None = None
    order: str | None = None
    """"dmy" or "mdy"."""
    delimiter: str | None = None
    """That of the file, which makes one decimal mark likelier than the other."""
    pivot: int | None = None
    """A two-digit year below this is of the 21st century. Without it, doubtful ones are refused."""

    @classmethod
    def shown_by(cls, cells: Iterable[str], delimiter: str | None = None) -> "Notation":
        """What some cells of number and date columns prove."""
        distinct = set(map(str.strip, set(cells)))
        orders = dates.possible_orders(distinct)
        marked = [cell for cell in distinct if "," in cell or "." in cell]
        commas = sum(_proves(cell, ",") for cell in marked if "," in cell or cell.count(".") > 1)
        proofs = (cell for cell in marked if _proves(cell, "."))
        points = len(list(itertools.islice(proofs, commas + 1)))  # No more are needed.
        decimal = None
        if points or commas:
            decimal = "," if commas > points else "."
        elif delimiter == "," and not any("," in cell and is_number(cell) for cell in marked):
            decimal = "."
        return cls(decimal, orders[0] if len(orders) == 1 else None, delimiter)

    @classmethod
    def agreed(cls, notations: Sequence["Notation"]) -> "Notation":
        """What some of them show, and none contradicts."""

        def sole(name: str) -> str | None:
            shown = {getattr(notation, name) for notation in notations} - {None}
            return shown.pop() if len(shown) == 1 else None

        return cls(sole("decimal"), sole("order"), sole("delimiter"))

    def completed(self, other: "Notation") -> "Notation":
        """This notation, with its gaps filled from another."""
        # Semicolons suggest decimal commas, so the points of another kind of file settle nothing.
        is_doubtful = self.delimiter == ";" != other.delimiter and other.decimal == "."
        return replace(
            self,
            decimal=self.decimal or (None if is_doubtful else other.decimal),
            order=self.order or other.order,
            delimiter=self.delimiter or other.delimiter,
            pivot=self.pivot or other.pivot,
        )


@functools.cache
def grouped(decimal: str) -> str:
    """A pattern for numbers with thousands separators."""
    group = "." if decimal == "," else ","
    marks = f"{group}'\u2019 \u00a0\u202f"
    return rf"^[-+]?[1-9]\d{{0,2}}([{marks}]\d{{3}})+([{decimal}]\d*)?$"


def is_number(cell: str) -> bool:
    """Whether a cell was meant as a number in some notation. 3.10.4 was not."""
    if cell.count(".") > 1 and not re.match(grouped(","), cell):
        return False
    return bool(_NUMBER_LIKE.fullmatch(cell))


def _proves(cell: str, mark: str) -> bool:
    """Whether a cell is a number only with this decimal mark."""
    other = "." if mark == "," else ","
    if not is_number(cell) or re.match(grouped(other), cell):
        return False
    if other not in cell and cell.count(mark) == 1:
        return True
    return bool(re.match(grouped(mark), cell)) and (mark in cell or cell.count(other) > 1)
