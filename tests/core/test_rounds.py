import functools
import operator
import threading
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from mapfit.core import plain, threads
from mapfit.core.block import Block
from mapfit.core.rounds import Tree
from mapfit.core.sampling import Fold, uniform_hash
from mapfit.reducers import LawError, add, check_reducer, concatenate
from mapfit.reducers.moments import Moments
from mapfit.reducers.selections import Lowest, Sample
from mapfit.solvers.least_squares import merge_factors


@given(st.integers(1, 40).flatmap(lambda n: st.permutations(range(n))), st.integers(1, 5))
def test_the_tree_is_the_same_whatever_the_order_and_grouping(order, combiners):
    def bracket(left, right):
        return f"({left} {right})"

    in_order, merged = Tree(bracket, len(order)), Tree(bracket, len(order))
    for index in range(len(order)):
        in_order.add((0, index), str(index))
    for start in range(combiners):
        combiner = Tree(bracket, len(order))
        for index in order[start::combiners]:
            combiner.add((0, index), str(index))
        for node, partial in combiner.nodes.items():
            merged.add(node, partial)
    assert merged.result() == in_order.result()
    assert merged.result().replace("(", "").replace(")", "").split() == list(
        map(str, sorted(order))
    )


def test_a_round_that_lost_a_shard_has_no_result():
    tree = Tree(operator.add, 3)
    tree.add((0, 0), 1)
    tree.add((0, 2), 1)
    with pytest.raises(RuntimeError, match="3 shards"):
        tree.result()


def blocks(seed):
    random = np.random.default_rng(seed)
    return [
        Block(
            random.normal(size=(9, 3)), random.integers(3, size=9), np.ones(9), np.arange(9) + 9 * i
        )
        for i in range(4)
    ]


@given(st.integers(0, 1000))
def test_the_built_in_reducers_obey_the_laws(seed):
    parts = blocks(seed)
    check_reducer(add, [{"sum": b.X.sum(axis=0), "seen": Counter(b.y.tolist())} for b in parts])
    check_reducer(add, [Moments.of(b.X) for b in parts])
    check_reducer(add, [Lowest.of(2, b, b.X[:, 0]) for b in parts])
    check_reducer(add, [Sample.of(5, b.X[:, 0], uniform_hash(b.position, 0)) for b in parts])
    check_reducer(concatenate, [b.y.tolist() for b in parts])
    check_reducer(merge_factors, [b.X for b in parts])


@pytest.mark.parametrize(
    ("reducer", "complaint"),
    [
        (lambda a, b: (a + b) / 2, "not associative"),
        (operator.iadd, "changed an argument"),
        (lambda a, b: threading.Lock(), "cannot be sent"),
    ],
)
def test_the_law_check_finds_broken_reducers(reducer, complaint):
    with pytest.raises(LawError, match=complaint):
        check_reducer(reducer, [np.array([1.0]), np.array([2.0]), np.array([7.0])])


@pytest.mark.parametrize("form", [np.ascontiguousarray, np.asfortranarray, sparse.csr_matrix])
def test_merged_moments_keep_the_digits_of_a_large_offset(form):
    X = np.random.default_rng(0).normal(size=(100, 3)) + np.array([0, 1e9, 0])
    X[::2, 2] = 0
    merged = functools.reduce(add, (Moments.of(form(part)) for part in np.array_split(X, 7)))
    np.testing.assert_allclose(merged.mean, X.mean(axis=0), rtol=1e-12)
    np.testing.assert_allclose(merged.squares / 100, X.var(axis=0), rtol=1e-6)
    assert merged.nonzero.tolist() == [100, 100, 50]
    np.testing.assert_array_equal([merged.low, merged.high], [X.min(axis=0), X.max(axis=0)])


def test_lots_are_uniform_and_depend_only_on_position_and_seed(python):
    positions = np.arange(100_000)
    assert Fold(0.2, 0.5).holds(positions).mean() == pytest.approx(0.3, abs=0.005)
    assert abs(np.corrcoef(uniform_hash(positions, 0), uniform_hash(positions, 1))[0, 1]) < 0.01
    code = "import numpy as np; from mapfit.core.sampling import uniform_hash"
    code += "; print(uniform_hash(np.array([77]), 3)[0])"
    assert float(python("-c", code).out) == uniform_hash(positions, 3)[77]


def test_plain_state_survives_without_pickle():
    state = {
        "block": blocks(0)[0],
        "csr": sparse.eye(3, format="csr"),
        "odd": {1: np.inf, "$type": None},
    }
    again = plain.loads(plain.dumps(state))
    np.testing.assert_array_equal(again["block"].X, state["block"].X)
    assert (again["csr"] != state["csr"]).nnz == 0 and again["odd"] == state["odd"]
    with pytest.raises(TypeError, match="not plain state"):
        plain.dumps({"code": print})


def test_nested_loops_share_one_budget_of_threads():
    with threads.limited(6):
        assert threads.parallel_map(lambda _: threads.budget(), range(3)) == [2, 2, 2]
        with pytest.raises(ZeroDivisionError):
            threads.parallel_map(lambda n: 1 / n, range(9))


def test_loops_reuse_their_threads_and_nested_ones_all_run_at_once():
    def meet(barrier, _):
        barrier.wait(60)
        return threading.current_thread()

    def nested():
        inner = functools.partial(meet, threading.Barrier(4))
        pairs = threads.parallel_map(lambda _: threads.parallel_map(inner, range(2)), range(2))
        return {thread for pair in pairs for thread in pair}

    with threads.limited(4):
        assert len(nested()) == 4
        started = set(threading.enumerate())
        assert all(nested() <= started for _ in range(20))


FORKED = """
import os, signal, threading
from mapfit.core import threads
barrier = threading.Barrier(2)
with threads.limited(2):
    threads.parallel_map(lambda _: barrier.wait(), range(2))
    if child := os.fork():
        raise SystemExit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    signal.alarm(30)
    print(sorted(threads.parallel_map(lambda _: barrier.wait(), range(2))))
"""
INTERRUPTED = """
import signal, threading
from mapfit.core import threads
barrier = threading.Barrier(2)
def stuck(_):
    barrier.wait()
    if threading.current_thread() is threading.main_thread():
        signal.raise_signal(signal.SIGINT)
    threading.Event().wait()
with threads.limited(2):
    try:
        threads.parallel_map(stuck, range(2))
    except KeyboardInterrupt:
        print(sorted(threads.parallel_map(lambda _: barrier.wait(), range(2))))
"""


@pytest.mark.parametrize("script", [FORKED, INTERRUPTED], ids=["fork", "interrupt"])
def test_the_pool_works_after_a_fork_or_an_interrupt_and_never_delays_exit(script, python):
    outcome = python("-c", script, timeout=60)
    assert (outcome.status, outcome.out) == (0, "[0, 1]\n")
