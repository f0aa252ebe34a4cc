"""Combining fitted models: their predictions, their votes, or their parameters."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mapfit.core.block import Matrix
from mapfit.core.plain import plain
from mapfit.core.threads import parallel_map
from mapfit.data.steps import Step, apply_steps
from mapfit.models.base import Predictor, VotingPredictor
from mapfit.models.linear import Linear
from mapfit.models.mlp import Network
from mapfit.models.onnx.features import Features


@plain("member")
@dataclass(frozen=True)
class Member:
    predictor: Predictor | None
    """None for a member that saw only one class."""
    weight: float
    classes: np.ndarray | None = None
    """The ensemble's number for each class that this member saw."""
    steps: list[Step] = field(default_factory=list)

    def graph_vote(self, features: Features, outputs: int, is_soft: bool) -> Any:
        """Its prediction, or its vote among the ensemble's classes: a tensor or a constant."""
        graph = features.graph
        if (predictor := self.predictor) is None:
            return np.eye(outputs)[self.classes]
        features = functools.reduce(Features.after, self.steps, features)
        scores = predictor.graph_scores(features)
        if self.classes is None:
            return predictor.graph_value(graph, scores)
        count = predictor.scores(np.zeros((1, len(features.centre)))).shape[1]
        columns = np.eye(outputs)[self.classes]
        if is_soft:
            return graph.MatMul(predictor.graph_proba(graph, scores, count), columns)
        ranks = predictor.graph_ranks(graph, scores, count)
        return graph.Gather(columns, graph.ArgMax(ranks, axis=1, keepdims=0))


@plain("ensemble")
@dataclass(frozen=True)
class Ensemble(VotingPredictor):
    members: list[Member]
    rule: str
    """"average" for numbers, and for classes a "hard" or a "soft" vote."""
    outputs: int = 1

    @property
    def has_proba(self) -> bool:
        return self.rule == "soft"

    @property
    def shares(self) -> np.ndarray:
        return _shares(self.members)

    def scores(self, X: Matrix, excess: np.ndarray | None = None) -> Matrix:
        def vote(member: Member) -> np.ndarray:
            if (predictor := member.predictor) is None:
                return np.ones(1)
            scores = predictor.scores(apply_steps(member.steps, X))
            if member.classes is None:
                return predictor.value(scores)[:, None]
            if self.rule == "soft":
                return predictor.proba(scores)
            return predictor.decide(scores)[:, None] == np.arange(len(member.classes))

        total = np.zeros((X.shape[0], self.outputs))
        votes = parallel_map(vote, self.members)
        for member, share, its_vote in zip(self.members, self.shares, votes, strict=True):
            total[:, slice(None) if member.classes is None else member.classes] += share * its_vote
        return total

    def graph_scores(self, features: Features) -> str:
        graph = features.graph
        votes = (
            member.graph_vote(features, self.outputs, self.has_proba) for member in self.members
        )
        return functools.reduce(graph.Add, map(graph.Mul, votes, self.shares))

    def graph_weights(self, width: int) -> int:
        return sum(
            member.predictor.graph_weights(width) for member in self.members if member.predictor
        )


def averaged(members: Sequence[Member]) -> Linear | Network:
    """The weighted mean of linear models, or of networks that had a common start.

    A linear mean gets standard errors from how its members differ, so these must be independent.
    """
    shares = _shares(members)
    if isinstance(first := members[0].predictor, Network):
        networks = [member.predictor for member in members if isinstance(member.predictor, Network)]
        return replace(first, weights=shares @ [network.weights for network in networks])
    linears = [member.predictor for member in members if isinstance(member.predictor, Linear)]
    stacked = np.array([np.vstack([linear.coef, linear.intercept]) for linear in linears])
    mean = np.tensordot(shares, stacked, 1)
    freedom = len(members) - 1
    errors = np.sqrt(np.tensordot(shares, (stacked - mean) ** 2, 1) / freedom) if freedom else None
    return Linear(mean[:-1], mean[-1], linears[0].link, errors, float(freedom))


def _shares(members: Sequence[Member]) -> np.ndarray:
    weights = np.array([member.weight for member in members], float)
    return weights / weights.sum()
