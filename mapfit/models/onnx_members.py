"""Trees and scikit-learn's estimators as parts of an ONNX graph. Both compute in float32."""

import warnings

import numpy as np
import onnx
from onnx import TensorProto

from mapfit.models.foreign import Foreign
from mapfit.models.onnx_features import OPSETS, ExportError, Features
from mapfit.models.trees import Trees

MOST_NODES = 200_000


def tree_scores(features: Features, trees: Trees) -> str:
    if len(trees.link) > MOST_NODES:
        raise ExportError(
            f"its trees have {len(trees.link):,} nodes, above the limit of {MOST_NODES:,}: set"
            " max_depth"
        )
    graph, is_leaf, (nodes, _) = features.graph, trees.feature < 0, trees.sizes.T
    tree = np.repeat(np.arange(len(nodes)), nodes)
    node, (leaf, output) = (
        np.arange(len(tree)) - np.repeat(np.cumsum(nodes) - nodes, nodes),
        np.nonzero(trees.values + (np.arange(trees.values.shape[1]) == 0) * 1e-30),
    )
    scores = graph.TreeEnsembleRegressor(
        features.whole(),
        domain="ai.onnx.ml",
        n_targets=trees.values.shape[1],
        nodes_treeids=tree.tolist(),
        nodes_nodeids=node.tolist(),
        nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        nodes_featureids=np.maximum(trees.feature, 0).tolist(),
        nodes_values=trees.threshold.tolist(),
        nodes_truenodeids=((node + 1) * ~is_leaf).tolist(),
        nodes_falsenodeids=(trees.link * ~is_leaf).tolist(),
        target_treeids=tree[is_leaf][leaf].tolist(),
        target_nodeids=node[is_leaf][leaf].tolist(),
        target_ids=output.tolist(),
        target_weights=(trees.values[leaf, output] / len(nodes)).tolist(),
    )
    return graph.Cast(scores, to=graph.real)


def foreign_scores(features: Features, foreign: Foreign) -> str:
    from skl2onnx import to_onnx

    graph, estimator = features.graph, foreign.estimator
    options = None if foreign.output == "number" else {"zipmap": False}
    try:
        with warnings.catch_warnings(action="ignore"):
            converted = to_onnx(
                estimator,
                np.zeros((1, len(features.centre)), np.float32),
                options=options,
                target_opset=OPSETS,
            )
    except Exception as error:
        raise ExportError(
            f"skl2onnx cannot convert {type(estimator).__name__}: {str(error)[:200]}"
        ) from error
    part = onnx.compose.add_prefix_graph(converted.graph, f"m{len(graph.nodes)}_")
    graph.Identity(features.whole(), name=part.input[0].name)
    graph.nodes += part.node
    graph.constants += part.initializer
    output = part.output[foreign.output == "chances"].name
    if foreign.output != "chances":
        output = graph.Reshape(output, [-1, 1])
    if foreign.output == "label":
        output = graph.Equal(graph.Cast(output, to=TensorProto.INT64), estimator.classes_)
    return graph.Cast(output, to=graph.real)
