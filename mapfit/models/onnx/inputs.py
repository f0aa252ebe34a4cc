"""A graph's inputs, and the rule by which every client computes them from a raw row."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mapfit.data.categories import MISSING_WORDS, canonical
from mapfit.data.encoding import Encoding
from mapfit.data.text import WORD

LARGE_OFFSET = 3e4
"""A column whose mean is this many deviations from zero loses too much as float32."""
EXACT_IN_FLOAT32 = 2**24
FEW_CATEGORIES = 1000
"""Up to this many, a graph also knows a whole number with the .0 that pandas would add."""

INSTRUCTIONS = """\
The metadata entry mapfit.onnx is JSON that names this graph's columns. Of these inputs, send the \
ones that the graph declares.
numbers: the columns in `numbers`, in float64 at first, with NaN where missing, 1 and 0 for true \
and false, and seconds since 1970 (UTC) for those in `dates`. For each [place, offset] in \
`subtract`, subtract the offset. Then cast to float32.
remainders: each number before that cast, less the number after it, as float32.
categories: the columns in `categories` as text, trimmed, in Unicode NFC, and empty where missing.
words_0, words_1...: for each column in `texts`, bring the text to NFC and lower case, take the \
matches of the regular expression `word`, and pad the rows with empty strings.
The columns of `probabilities` are in the order of the entry mapfit.classes."""


@dataclass(frozen=True)
class Inputs:
    encoding: Encoding
    offsets: np.ndarray
    """What the client subtracts from each number before it casts it to float32."""
    spellings: list[dict[str, int]]
    """For each column of categories, the graph's other spellings, and the category of each."""
    has_remainders: bool = False
    """Whether the client also sends what that cast lost."""

    @classmethod
    def of(cls, encoding: Encoding, keeps_values: bool) -> "Inputs":
        """With `keeps_values`, nothing is subtracted."""
        size = np.abs(encoding.mean)
        is_far = (size > LARGE_OFFSET * encoding.deviation) & (encoding.deviation > 0)
        is_far |= size > EXACT_IN_FLOAT32 / 2
        # A whole offset leaves whole numbers, such as seconds, which float32 holds exactly.
        middle = np.where(encoding.deviation >= 1, np.round(encoding.mean), encoding.mean)
        offsets = np.where(is_far & (not keeps_values), middle, 0.0)
        spellings = [_spellings(encoding, at) for at in range(len(encoding.lookups))]
        return cls(encoding, offsets, spellings)

    def described(self) -> dict[str, Any]:
        """The manifest's `onnx` entry."""
        encoding = self.encoding
        schema = encoding.schema
        return {
            "numbers": schema.numbers if schema.is_named else len(encoding.mean),
            "dates": schema.date_features,
            "categories": schema.categories,
            "spellings": [list(known) for known in self.spellings],
            "texts": schema.texts,
            "word": WORD,
            "subtract": [[int(at), self.offsets[at]] for at in np.flatnonzero(self.offsets)],
            "remainders": self.has_remainders,
            "index_base": encoding.index_base,
        }

    def of_numbers(self, raw: np.ndarray) -> dict[str, np.ndarray]:
        """The tensors that a client makes of raw float64 numbers."""
        if not raw.shape[1]:
            return {}
        exact = raw - self.offsets
        with np.errstate(over="ignore", invalid="ignore"):
            sent = exact.astype(np.float32)
            remainders = {"remainders": (exact - sent).astype(np.float32)}
        return {"numbers": sent} | (remainders if self.has_remainders else {})


def _spellings(encoding: Encoding, place: int) -> dict[str, int]:
    """Those that training saw, and the usual ones. The model's own lookup says what each means."""
    names = encoding.categories[place]
    others = [*encoding.spellings.get(encoding.schema.categories[place], ()), *MISSING_WORDS]
    others += [spelt(flag) for flag in ("true", "false") for spelt in (str, str.title, str.upper)]
    if len(names) <= FEW_CATEGORIES:
        usual = list(map(canonical, names))
        others += usual + [f"{name}.0" for name in usual if name.removeprefix("-").isdigit()]
    numbers = {spelling: encoding.lookups[place].number(spelling) for spelling in others}
    return {spelling: at for spelling, at in numbers.items() if at >= 0 and names[at] != spelling}
