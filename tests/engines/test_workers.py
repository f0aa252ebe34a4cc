"""Workers that stay, on mrjob's local processes: whatever befalls them, the model is the same."""

import dataclasses
import functools
import logging
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import zmq

import mapfit
from mapfit.engines import channel, hadoop_address, mrjob, schedule
from mapfit.reducers import concatenate
from tests import samples

ENGINE = mapfit.MrjobEngine(arguments="-r local --num-cores 2")


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")


def processes(live, shards=4):
    """The process that maps each shard."""
    return live.run(mapfit.Round(lambda _: [os.getpid()], concatenate), range(shards))


def wait_for_workers(live, count=2):
    wait_until(lambda: len(set(processes(live))) == count)


def once(marker, action, mapper, shard):
    """`mapper`, but the first worker to run it leaves its id in `marker`, and takes `action`."""
    with suppress(FileExistsError):
        os.symlink(str(os.getpid()), marker)
        action()
    return mapper(shard)


def in_third_round(live, change):
    """Pass the mapper of the session's third round from now through `change`."""
    real = live.run
    third = len(live.rounds) + 2

    def run(round, *more):
        if len(live.rounds) == third:
            round = mapfit.Round(change(round.mapper), round.reducer)
        return real(round, *more)

    live.run = run


def befall(live, marker, action):
    in_third_round(live, lambda mapper: functools.partial(once, str(marker), action, mapper))


class Fit:
    """A fit of several rounds, and its undisturbed result."""

    def __init__(self, folder):
        self.file = samples.write(folder / "data.parquet", *samples.classes())
        self.coef = self._on("local")

    def _on(self, engine):
        return (
            mapfit.LogisticRegression(engine=engine, n_shards=4).fit(mapfit.read(self.file)).coef_
        )

    def check(self, engine):
        np.testing.assert_array_equal(self._on(engine), self.coef)


@pytest.fixture
def fit(tmp_path):
    return Fit(tmp_path)


@pytest.fixture
def jobs(monkeypatch):
    """The invitation of each job of workers that is started."""
    started = []
    real = mrjob._Runner.job
    monkeypatch.setattr(
        mrjob._Runner, "job", lambda *given: started.append(given[1]) or real(*given)
    )
    return started


def address_of(invitation):
    host, port = invitation.endpoint.removeprefix("tcp://").split(":")
    return host, int(port)


class Network:
    """Stands between the workers and the driver, on loopback."""

    def __init__(self, monkeypatch):
        self.server = socket.create_server(("127.0.0.1", 0))
        port = self.server.getsockname()[1]
        self.traffic = bytearray()
        self.calls = 0
        self.passes = lambda call: True
        """Whether a connection, by its number, carries bytes at present."""
        self._is_open = True
        real = mrjob._Runner.job

        def job(runner, invitation, *more):
            self._driver = address_of(invitation)
            endpoint = f"tcp://127.0.0.1:{port}"
            return real(runner, dataclasses.replace(invitation, endpoint=endpoint), *more)

        monkeypatch.setattr(mrjob._Runner, "job", job)
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        while self._is_open:
            with suppress(OSError), self.server.accept()[0] as worker:
                with socket.create_connection(self._driver) as driver:
                    for ends in ((worker, driver), (driver, worker)):
                        own = [self.calls, *(end.dup() for end in ends)]
                        threading.Thread(target=self._carry, args=own, daemon=True).start()
                self.calls += 1

    def _carry(self, call, source, target):
        with source, target:
            with suppress(OSError):
                while data := source.recv(1 << 16):
                    while self._is_open and not self.passes(call):
                        time.sleep(0.02)
                    self.traffic += data
                    target.sendall(data)
            with suppress(OSError):
                target.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._is_open = False
        with suppress(OSError):
            self.server.shutdown(socket.SHUT_RDWR)
        self.server.close()


@pytest.fixture
def network(monkeypatch):
    made = Network(monkeypatch)
    yield made
    made.close()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(channel, "SILENCE_SECONDS", 3.0)


def test_one_job_serves_all_rounds_and_shards_keep_their_workers(fit, jobs):
    with mapfit.session(ENGINE) as live:
        wait_for_workers(live)
        placed = [processes(live) for _ in range(5)]
        fit.check(live)
        assert placed == [processes(live)] * 5
    assert len(jobs) == 1 and address_of(jobs[0])[0] == "127.0.0.1"
    wait_until(lambda: not any(map(is_running, placed[0])))


def test_a_worker_killed_in_a_round(fit, tmp_path):
    with mapfit.session(ENGINE) as live:
        befall(live, tmp_path / "killed", lambda: os.kill(os.getpid(), signal.SIGKILL))
        fit.check(live)
    assert (tmp_path / "killed").is_symlink()


def test_the_only_worker_frozen_in_a_round(fit, impatient, tmp_path):
    with mapfit.session("mrjob", arguments="--num-cores 1") as live:
        befall(live, tmp_path / "frozen", lambda: os.kill(os.getpid(), signal.SIGSTOP))
        try:
            fit.check(live)
        finally:
            frozen = int(os.readlink(tmp_path / "frozen"))
            os.kill(frozen, signal.SIGCONT)
        fit.check(live)


def test_a_worker_cut_off_in_a_round(fit, network, impatient, tmp_path):
    marker = tmp_path / "cut"
    with mapfit.session(ENGINE) as live:
        wait_for_workers(live)
        before = network.calls
        network.passes = lambda call: call >= before or not marker.is_symlink()
        befall(live, marker, functools.partial(time.sleep, 600))
        fit.check(live)
        wait_until(lambda: not is_running(int(os.readlink(marker))))


def test_a_busy_worker_is_not_taken_for_a_frozen_one(impatient):
    def hold_the_interpreter(_):
        import ctypes

        ctypes.PyDLL(None).sleep(5)
        return np.ones(1 << 22)

    with mapfit.session(ENGINE) as live:
        assert live.run(mapfit.Round(hold_the_interpreter, np.add), [0]).sum() == 1 << 22


def test_a_worker_that_joins_late_takes_shards(fit, network):
    def admit(mapper):
        network.passes = lambda call: True
        return mapper

    network.passes = lambda call: call == 0
    with mapfit.session(ENGINE) as live:
        assert len(set(processes(live))) == 1
        in_third_round(live, admit)
        fit.check(live)
        wait_for_workers(live)
        fit.check(live)


def test_a_speculative_twin_is_one_more_worker(fit, monkeypatch):
    real = mrjob._Runner.job

    def with_twin(runner, invitation, number, workers):
        threading.Thread(target=real(runner, invitation, number, 1), daemon=True).start()
        return real(runner, invitation, number, workers)

    monkeypatch.setattr(mrjob._Runner, "job", with_twin)
    with mapfit.session(ENGINE) as live:
        wait_until(lambda: len(set(processes(live, 3))) == 3)
        fit.check(live)


def test_idle_workers_leave_and_the_next_round_brings_others(fit, jobs, monkeypatch):
    with mapfit.session(ENGINE) as live:
        first = processes(live)
        with monkeypatch.context() as patch:
            patch.setattr(mrjob, "IDLE_SECONDS", 0)
            wait_until(lambda: not any(map(is_running, first)))
        fit.check(live)
    assert len(jobs) == 2


def test_a_shard_that_kills_every_worker_ends_the_round_but_not_the_session(monkeypatch):
    monkeypatch.setattr(schedule, "ATTEMPTS", 2)
    with mapfit.session(ENGINE) as live:
        with pytest.raises(mapfit.MapfitError, match="died 2 times"):
            live.run(mapfit.Round(os._exit, max), [1])
        assert live.run(mapfit.Round(abs, max), [1, -2]) == 2


DRIVER = """
import functools, sys, time, mapfit
from tests.engines.test_workers import ENGINE, befall, wait_for_workers, processes
file, work, marker = sys.argv[1:]
engine = mapfit.MrjobEngine(arguments=ENGINE.arguments, work_dir=work, checkpoint_seconds=0)
with mapfit.session(engine) as live:
    wait_for_workers(live)
    print(live._scratch / "cache", *set(processes(live)), flush=True)
    befall(live, marker, functools.partial(time.sleep, 600))
    mapfit.LogisticRegression(engine=live, n_shards=4).fit(mapfit.read(file))
"""


def test_a_killed_driver_leaves_no_worker_and_its_rerun_resumes(fit, tmp_path, caplog):
    command = [sys.executable, "-c", DRIVER, fit.file, tmp_path / "work", tmp_path / "busy"]
    root = Path(__file__).parents[2]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=root) as driver:
        try:
            cache, *workers = driver.stdout.readline().split()
            wait_until((tmp_path / "busy").is_symlink)
            assert os.listdir(cache)
        finally:
            driver.kill()
    wait_until(lambda: not any(map(is_running, workers)))
    assert not os.path.exists(cache)
    fit.check(dataclasses.replace(ENGINE, work_dir=tmp_path / "work"))
    assert "resuming from a checkpoint" in caplog.text


class Touch:
    """Unpickling this makes a file."""

    def __init__(self, path):
        self._path = path

    def __reduce__(self):
        return Path.touch, (self._path,)


def test_a_connection_without_the_key_is_dropped(fit, jobs, tmp_path):
    def call_without_the_key(mapper):
        (invitation,) = jobs
        for wrong in ({"worker_keys": zmq.curve_keypair()}, {"driver_key": zmq.curve_keypair()[0]}):
            with channel.call(dataclasses.replace(invitation, **wrong)) as driver:
                assert driver is None
        with zmq.Context() as context, context.socket(zmq.DEALER) as plain:
            plain.linger = 0
            with plain.get_monitor_socket(zmq.EVENT_DISCONNECTED) as events:
                plain.connect(invitation.endpoint)
                with suppress(zmq.Again):
                    plain.send_multipart(
                        [pickle.dumps(Touch(tmp_path / "unpickled")), b""], zmq.DONTWAIT
                    )
                assert events.poll(60_000)
                plain.disable_monitor()
        (tmp_path / "tried").touch()
        return mapper

    with mapfit.session(ENGINE) as live:
        in_third_round(live, call_without_the_key)
        fit.check(live)
    assert (tmp_path / "tried").exists() and not (tmp_path / "unpickled").exists()


def test_neither_keys_nor_messages_can_be_read(network, jobs, caplog):
    caplog.set_level(logging.DEBUG)
    with mapfit.session(ENGINE) as live:
        shown = mapfit.Round(lambda word: [word, repr(sys.argv), repr(os.environ)], concatenate)
        result = live.run(shown, ["confidential"])
    assert result[0] == "confidential" and network.traffic
    assert b"confidential" not in network.traffic
    for key in (jobs[0].driver_key, *jobs[0].worker_keys):
        assert key.decode() not in f"{result}{caplog.text}{jobs[0]}"


def test_workers_that_cannot_reach_the_driver_leave_a_job_for_each_round(network, caplog):
    network.close()
    with mapfit.session(ENGINE) as live:
        assert [live.run(mapfit.Round(abs, max), [-n]) for n in (1, 2)] == [1, 2]
    (line,) = [record.getMessage() for record in caplog.records if record.name == "mapfit"]
    assert "cannot reach the driver" in line and "each round is a job" in line


def test_an_option_forces_a_job_for_each_round(cli, jobs):
    Path("line.csv").write_text("x,y\n1,3\n2,5\n3,7\n")
    words = ("train", "linear", "line.csv", "--model", "m", "--job-per-round")
    assert "needs --engine" in cli(*words).refusal
    assert cli(*words, "--engine", "mrjob").status == 0 and not jobs
    assert mapfit.load("m").coef_ == pytest.approx([2])


def test_held_partials_are_fetched_in_order_even_if_a_holder_dies(monkeypatch):
    monkeypatch.setattr(schedule, "MOST_UNASKED", 0)
    monkeypatch.setattr(schedule, "UNASKED_BYTES", 0)
    real = schedule.Schedule.mapped
    with mapfit.session(ENGINE) as live:
        wait_for_workers(live)
        victims = set(processes(live))

        def kill_holders(*given):
            while victims:
                os.kill(victims.pop(), signal.SIGKILL)
            real(*given)

        monkeypatch.setattr(schedule.Schedule, "mapped", kill_holders)
        for _ in range(2):
            assert live.run(mapfit.Round(lambda n: [n], concatenate), range(11)) == [*range(11)]


MANY_WORKERS = """
import os, pickle, resource, socket, sys, types
from pathlib import Path
import numpy as np
import mapfit
from mapfit.core import threads
from mapfit.data.cache import Cache
from mapfit.engines import pool, remote, worker

with threads.blas(1):
    pipes = [socket.socketpair() for _ in range(64)]
for ours, theirs in pipes:
    if os.fork() == 0:
        for other, _ in pipes:
            other.close()
        if invitation := theirs.recv(4096):
            worker.serve(pickle.loads(invitation), 0, Cache(None, 0), Path("cache"), 1)
        os._exit(0)

def job(invitation, number, workers):
    for ours, _ in pipes:
        ours.send(pickle.dumps(invitation))
    return lambda: [os.wait() for _ in pipes]

workers = pool.Pool(types.SimpleNamespace(
    slots=64, ending_seconds=60, address=lambda: ["127.0.0.1"] * 2, most_workers=lambda: 64,
    job=job, cancel=id, wants_slots_back=lambda *_: False,
))

def run(mapper, reducer):
    return workers.run(remote.Task(mapfit.Round(mapper, reducer), range(64), frozenset()))

def peak():
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024

while len(run(lambda _: {os.getpid()}, set.union)) < 64:
    pass
before = peak()
model = np.ones(1 << 19)
assert (run(lambda _: model, np.add) == 64).all()
print((peak() - before) / model.nbytes)
workers.close()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_driver_holds_few_of_the_partials_of_64_workers(python):
    assert python("-c", MANY_WORKERS).json < 3 * 16  # The bound in docs/scale.md.


@pytest.mark.parametrize(
    "settings",
    [
        {"fs.defaultFS": "hdfs://127.0.0.1:8020"},
        {"mapreduce.framework.name": "yarn", "yarn.resourcemanager.address": "127.0.0.1:8032"},
    ],
)
def test_the_driver_listens_on_loopback_for_a_hadoop_on_this_machine(
    settings, tmp_path, monkeypatch
):
    entries = "".join(
        f"<property><name>{name}</name><value>{value}</value></property>"
        for name, value in settings.items()
    )
    (tmp_path / "core-site.xml").write_text(f"<configuration>{entries}</configuration>")
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path))
    monkeypatch.setattr(socket, "gethostbyname", lambda _: "not the route's address")
    assert hadoop_address.driver_address({}) == "127.0.0.1"
