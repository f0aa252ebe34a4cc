"""mapfit as users get it: installed outside the checkout, with workers that lack it."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

import pytest

import mapfit
from tests.engines.test_mrjob import LINE, ROOT, is_the_line


def environment(folder):
    """A Python that has mapfit's dependencies, but not mapfit."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin/python"


def run(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    for name in ("mapfit", "jobs", "conf"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for words in (("init",), ("add", "."), (*identity, "commit", "-m", "All")):
        run("git", *words, cwd=folder)
    return folder


def install(folder, source):
    python = environment(folder / "env")
    run(
        python,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--ignore-installed",
        source,
        cwd=folder,
    )
    (folder / "line.csv").write_text(LINE)
    return python.with_name("mapfit")


def test_a_read_only_install_with_no_home_folder(needs):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        site, work = folder / "site", folder / "work"
        shutil.copytree(
            ROOT / "mapfit", site / "mapfit", ignore=shutil.ignore_patterns("__pycache__")
        )
        for path in (site, *site.rglob("*")):
            path.chmod(0o555)
        work.mkdir()
        (work / "line.csv").write_text(LINE)
        command = [sys.executable, "-m", "mapfit"]
        if os.getuid() == 0:  # Without its capabilities, root is bound by permissions too.
            needs("setpriv")
            command = ["setpriv", "--bounding-set=-all", "--inh-caps=-all", *command]
        env = {"PATH": os.environ["PATH"], "PYTHONPATH": site, "HOME": site, "TMPDIR": work}
        run(*command, "train", "linear", "line.csv", "--model", "m", cwd=work, env=env)
        printed = run(*command, "predict", "m", "line.csv", cwd=work, env=env)
        assert len(printed.splitlines()) == 31 and is_the_line(work / "m")
        assert not list(site.rglob("__pycache__"))
        assert list(work.glob("mapfit-*/numba/*/*.nbi"))


def test_from_a_git_url(repository, tmp_path):
    run(
        install(tmp_path, f"git+file://{repository}"),
        "train",
        "linear",
        "line.csv",
        "--model",
        "m",
        cwd=tmp_path,
    )
    assert is_the_line(tmp_path / "m")


@pytest.mark.cluster
def test_from_a_wheel_through_spark_submit(repository, tmp_path, needs):
    needs("java")
    import pyspark

    run(
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        repository,
        cwd=tmp_path,
    )
    command = install(tmp_path, *tmp_path.glob("*.whl"))
    run(command, "jobs", "mine", cwd=tmp_path)
    (installed,) = tmp_path.glob("env/lib/*/site-packages/mapfit/service")
    for pattern in ("web/index.html", "web/assets/*.wasm", "migrations/versions/0001*.py"):
        assert list(installed.glob(pattern))
    assert (tmp_path / "mine/conf/mrjob.conf").exists()
    home = Path(pyspark.__file__).parent
    pythons = {
        "PYSPARK_DRIVER_PYTHON": str(command.with_name("python")),
        "PYSPARK_PYTHON": str(environment(tmp_path / "workers")),
        "SPARK_HOME": str(home),
    }
    submit = (
        home / "bin/spark-submit",
        "--master",
        "local-cluster[1,1,1024]",
        "--conf",
        "spark.ui.enabled=false",
    )
    printed = run(
        *submit,
        "mine/jobs/train.py",
        "linear",
        "line.csv",
        "--model",
        "m",
        "--json",
        cwd=tmp_path,
        env=os.environ | pythons,
    )
    assert json.loads(printed)["rows"] == 30 and is_the_line(tmp_path / "m")


def test_a_worker_on_another_machine_unpacks_the_drivers_code(tmp_path, monkeypatch):
    from mapfit.engines import remote

    remote.code()
    options = [
        "-r",
        "local",
        "--python-bin",
        str(environment(tmp_path / "env")),
        "--cmdenv",
        f"TMPDIR={tmp_path}",
        "--mapfit-code-hint",
        "/nowhere/mapfit",
        "--cmdenv",
        "PYTHONPATH=",
    ]
    with mapfit.session("mrjob", arguments=options) as live:
        where = live.run(mapfit.Round(lambda _: sys.modules["mapfit"].__file__, max), [0])
    assert Path(where).is_relative_to(tmp_path) and "code-" in where
