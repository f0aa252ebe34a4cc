"""What a model remembers of its training rows: enough to recognise them, but none of their values.

Each input file has a digest. Where a file turns up again, whole or as the start of a longer one,
the hold-out rule says exactly which of its rows were trained on. For rows anywhere else, a Bloom
filter of the training rows' features says which certainly were not. A second digest, of the labels
alone, recognises a file whose features were rounded or recomputed.
"""

import math
import zlib
from dataclasses import dataclass

import numpy as np

from mapfit.core.plain import plain
from mapfit.core.sampling import Fold


@plain("row_filter")
@dataclass(frozen=True)
class RowFilter:
    """A Bloom filter with one hash. It covers only the lowest `share` of 64-bit fingerprints."""

    share: float
    bits: np.ndarray
    """Packed, eight to a byte."""

    def lacks(self, fingerprints: np.ndarray) -> np.ndarray:
        """Whether each fingerprint is certainly not one of those that were added."""
        is_set = np.unpackbits(self.bits).view(bool)[fingerprints % (8 * len(self.bits))]
        return (fingerprints * 2.0**-64 < self.share) & ~is_set

    @property
    def clear_share(self) -> float:
        """The share of its bits that are not set."""
        return 1 - float(np.unpackbits(self.bits).mean())

    @property
    def distinct(self) -> float:
        """An estimate of how many different fingerprints were added."""
        return -8 * len(self.bits) * math.log(self.clear_share) / self.share

    def to_plain(self) -> dict[str, object]:
        packed = zlib.compress(self.bits.tobytes(), level=1)
        return {"share": self.share, "packed": np.frombuffer(packed, np.uint8)}

    @classmethod
    def of_plain(cls, share: float, packed: np.ndarray) -> "RowFilter":
        return cls(share, np.frombuffer(zlib.decompress(packed.tobytes()), np.uint8))


@plain("provenance")
@dataclass(frozen=True)
class Provenance:
    files: np.ndarray
    """For each input file, in order: its row count, and hashes of its name, rows and labels."""
    trained: RowFilter
    fold: Fold | None = None
    """The positions that were held out at random."""
    order: str | None = None
    """The column whose values above `cut` were held out."""
    cut: float = math.inf
