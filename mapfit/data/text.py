"""Free text as bags of words. A word is a run of two or more letters, digits or underscores, in
lower case, as it is by default in scikit-learn."""

import functools
import sys
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from mapfit.core.jit import compiled
from mapfit.core.plain import plain

TEXT_MODES = ("tfidf", "counts", "hashing")
WORD = r"[\p{L}\p{N}_]{2,}"
"""What `_find_words` finds, for clients that have regular expressions."""


@plain("bag")
@dataclass(frozen=True)
class BagOfWords:
    """How often each row holds each of a chunk's own words."""

    counts: sparse.csr_matrix
    words: np.ndarray

    @classmethod
    def of(cls, texts: pa.Array) -> "BagOfWords":
        # This copies, as Arrow's ascii_lower misreads a slice that was cast.
        texts = pa.concat_arrays([texts.cast(pa.large_string()).fill_null("")])
        # Arrow lowers a final sigma and a dotted I otherwise than Python and JavaScript do.
        not_ascii = pc.invert(pc.string_is_ascii(texts))
        others = texts.filter(not_ascii).to_pylist()
        others = [unicodedata.normalize("NFC", text).lower() for text in others]
        lowered = pc.ascii_lower(texts)
        lowered = pc.replace_with_mask(lowered, not_ascii, pa.array(others, texts.type))
        _, starts, data = lowered.buffers()
        rows = np.frombuffer(starts, np.int64, len(texts) + 1, 8 * lowered.offset)
        letters, ends, indptr = _find_words(
            np.frombuffer(data or b"", np.uint8), rows, _is_in_word()
        )
        words = pa.LargeStringArray.from_buffers(
            len(ends) - 1, pa.py_buffer(ends), pa.py_buffer(letters)
        ).dictionary_encode()
        parts = (np.ones(len(words)), np.array(words.indices), indptr)
        counts = sparse.csr_matrix(parts, (len(texts), len(words.dictionary)))
        counts.sum_duplicates()
        return cls(counts, words.dictionary.to_numpy(zero_copy_only=False))

    def __getitem__(self, rows: slice | np.ndarray) -> "BagOfWords":
        return BagOfWords(self.counts[rows], self.words)


@plain("vocabulary")
@dataclass(frozen=True)
class Vocabulary:
    """The features of one text column. Except for counts, each row has length 1."""

    mode: str
    size: int
    words: np.ndarray
    """Empty for hashing."""
    idf: np.ndarray | None = None

    @property
    def names(self) -> list[str]:
        return [f"#{n}" for n in range(self.size)] if self.mode == "hashing" else list(self.words)

    def features(self, bag: BagOfWords) -> sparse.csr_matrix:
        counts = bag.counts
        columns = self._columns(bag.words)[counts.indices]
        known = columns >= 0
        indptr = np.append(0, np.cumsum(known))[counts.indptr]
        X = sparse.csr_matrix(
            (counts.data[known], columns[known], indptr), (counts.shape[0], self.size)
        )
        X.sum_duplicates()
        if self.idf is not None:
            X.data *= self.idf[X.indices]
        if self.mode != "counts":
            rows = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))
            X.data /= np.sqrt(np.bincount(rows, X.data**2))[rows]
        return X

    def _columns(self, words: np.ndarray) -> np.ndarray:
        if self.mode == "hashing":
            from sklearn.utils import murmurhash3_32

            return np.array([abs(murmurhash3_32(word)) % self.size for word in words], np.int32)
        return np.array([self._numbers.get(word, -1) for word in words], np.int32)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words)}


@functools.cache
def _is_in_word() -> np.ndarray:
    table = np.strings.isalnum(np.arange(sys.maxunicode + 1, dtype=np.uint32).view("U1"))
    table[ord("_")] = True
    return table


@compiled
def _find_words(
    text: np.ndarray, rows: np.ndarray, is_in_word: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The UTF-8 bytes of all words, the end of each word in them, and the rows' `indptr`."""
    letters = np.empty(len(text), np.uint8)
    ends = np.zeros(len(text) // 2 + 2, np.int64)
    indptr = np.zeros(len(rows), np.int64)
    used = words = 0
    for row in range(len(rows) - 1):
        at, stop = rows[row], rows[row + 1]
        length = 0
        while at <= stop:
            code: Any = np.int64(text[at] if at < stop else 0)
            size = 1
            if code >= 0xC0:
                size = 2 + (code >= 0xE0) + (code >= 0xF0)
                code &= 0x7F >> size
                for byte in text[at + 1 : at + size]:
                    code = code << 6 | byte & 0x3F
            if is_in_word[code]:
                for offset in range(size):
                    letters[used + offset] = text[at + offset]
                used += size
                length += 1
            else:
                if length > 1:
                    words += 1
                    ends[words] = used
                used = ends[words]
                length = 0
            at += size
        indptr[row + 1] = words
    return letters[:used], ends[: words + 1], indptr
