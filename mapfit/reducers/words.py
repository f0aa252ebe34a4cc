"""Counts of words, from which a vocabulary is chosen."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mapfit.data.text import BagOfWords, Vocabulary


@dataclass(frozen=True)
class WordCounts:
    table: pa.Table
    """Each word, the number of rows that hold it, and its total count."""

    @classmethod
    def of(cls, bag: BagOfWords) -> "WordCounts":
        rows = np.bincount(bag.counts.indices, minlength=len(bag.words))
        uses = np.bincount(bag.counts.indices, bag.counts.data, len(bag.words))
        words = pa.array(bag.words, pa.large_string())
        return cls(pa.table({"word": words, "rows": rows, "uses": uses}).filter(rows > 0))

    def merge(self, other: "WordCounts") -> "WordCounts":
        groups = pa.concat_tables([self.table, other.table]).group_by("word", use_threads=False)
        sums = groups.aggregate([("rows", "sum"), ("uses", "sum")])
        return WordCounts(
            sums.select(["word", "rows_sum", "uses_sum"]).rename_columns(self.table.column_names)
        )

    def vocabulary(self, mode: str, limit: int, rows: int) -> Vocabulary:
        """The `limit` most used words, with scikit-learn's smoothed inverse document frequency."""
        common = self.table.sort_by([("uses", "descending"), ("word", "ascending")])
        chosen = common.slice(0, limit).sort_by("word")
        idf = np.log((1 + rows) / (1 + chosen["rows"].to_numpy())) + 1 if mode == "tfidf" else None
        return Vocabulary(mode, len(chosen), chosen["word"].to_numpy(), idf)
