"""Decision trees as flat arrays, which need no library to load."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mapfit.core.block import Matrix, dense, some_rows
from mapfit.core.jit import compiled
from mapfit.core.plain import plain
from mapfit.core.threads import parallel_map
from mapfit.models.base import VotingPredictor
from mapfit.models.onnx.features import Features
from mapfit.models.onnx.graph import ExportError

CELLS = 1 << 19
MOST_NODES = 200_000
"""The most that an ONNX graph may hold."""


@plain("trees")
@dataclass(frozen=True)
class Trees(VotingPredictor):
    """The mean of some trees. A node's first child follows it, and is taken if x <= threshold."""

    compares_float32 = True
    sizes: np.ndarray
    """(trees, 2): each tree's nodes and leaves."""
    feature: np.ndarray
    """-1 for a leaf."""
    threshold: np.ndarray
    link: np.ndarray
    """Within its tree, a node's second child, or a leaf's row of `values`."""
    values: np.ndarray

    @classmethod
    def of(cls, tree: Any, columns: np.ndarray, outputs: int) -> "Trees":
        """From scikit-learn's `tree_`, grown depth first. Its values go to these `columns`."""
        is_leaf = tree.children_left < 0
        values = np.zeros((is_leaf.sum(), outputs), np.float32 if outputs > 1 else float)
        values[:, columns] = tree.value[is_leaf, 0]
        # A threshold that is rounded down splits float32 values exactly as before.
        cut = tree.threshold.astype(np.float32)
        cut = np.where(cut > tree.threshold, np.nextafter(cut, np.float32(-np.inf)), cut)
        link = np.where(is_leaf, np.cumsum(is_leaf) - 1, tree.children_right).astype(np.int32)
        feature = np.where(is_leaf, -1, tree.feature).astype(np.int32)
        return cls(np.array([[len(link), len(values)]]), feature, cut, link, values)

    @classmethod
    def joined(cls, parts: list["Trees"]) -> "Trees":
        return cls(
            *(np.concatenate([getattr(part, name) for part in parts]) for name in vars(parts[0]))
        )

    def scores(self, X: Matrix, excess: np.ndarray | None = None) -> Matrix:
        out = np.zeros((X.shape[0], self.values.shape[1]))
        step = max(1, CELLS // X.shape[1])
        trees = (self.sizes, self.feature, self.threshold, self.link, self.values)

        def add(start: int) -> None:
            rows = np.ascontiguousarray(dense(some_rows(X, slice(start, start + step))), np.float32)
            _add_leaves(rows, *trees, out[start : start + step])

        parallel_map(add, range(0, len(out), step))
        return out / len(self.sizes)

    def graph_scores(self, features: Features) -> str:
        if len(self.link) > MOST_NODES:
            raise ExportError(
                f"its trees have {len(self.link):,} nodes, above the limit of {MOST_NODES:,}: set"
                " max_depth"
            )
        graph = features.graph
        is_leaf = self.feature < 0
        nodes = self.sizes[:, 0]
        tree = np.repeat(np.arange(len(nodes)), nodes)
        node = np.arange(len(tree)) - np.repeat(np.cumsum(nodes) - nodes, nodes)
        # Zeros are left out, except that every leaf must have a value.
        leaf, output = np.nonzero((self.values != 0) | (np.arange(self.values.shape[1]) == 0))
        scores = graph.TreeEnsembleRegressor(
            features.whole(),
            domain="ai.onnx.ml",
            n_targets=self.values.shape[1],
            nodes_treeids=tree.tolist(),
            nodes_nodeids=node.tolist(),
            nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
            nodes_featureids=np.maximum(self.feature, 0).tolist(),
            nodes_values=self.threshold.tolist(),
            nodes_truenodeids=((node + 1) * ~is_leaf).tolist(),
            nodes_falsenodeids=(self.link * ~is_leaf).tolist(),
            target_treeids=tree[is_leaf][leaf].tolist(),
            target_nodeids=node[is_leaf][leaf].tolist(),
            target_ids=output.tolist(),
            target_weights=(self.values[leaf, output] / len(nodes)).tolist(),
        )
        return graph.Cast(scores, to=graph.real)


@compiled
def _add_leaves(
    X: np.ndarray,
    sizes: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    link: np.ndarray,
    values: np.ndarray,
    out: np.ndarray,
) -> None:
    root = first_leaf = 0
    for tree in range(len(sizes)):
        for row in range(len(X)):
            node = root
            while feature[node] >= 0:
                node = node + 1 if X[row, feature[node]] <= threshold[node] else root + link[node]
            for output in range(out.shape[1]):
                out[row, output] += values[first_leaf + link[node], output]
        root += sizes[tree, 0]
        first_leaf += sizes[tree, 1]
