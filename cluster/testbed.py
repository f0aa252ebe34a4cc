"""HDFS, YARN and Spark on several hosts. See docs/test-bed.md.

python -m cluster.testbed up WORKERS | down | run HOST COMMAND...
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

from cluster import hadoop
from cluster.hosts import Network

ROOT = hadoop.HERE.parent
PROGRAMS = ("bwrap", "ip", "nsenter", "setpriv", "java", "javac", "mvn")
SUBMITTER = "ada"
PYTHON = "/opt/mapfit/bin/python"
DEPENDENCIES = "/opt/dependencies/site-packages"
CONF = "/opt/hadoop/conf"
JAVA = [*hadoop.JAVA, "-Xmx400m", "-cp", f"{CONF}:/opt/hadoop/jars/*", "-Dhadoop.home.dir=/var"]
START_SECONDS = 240

DAEMONS = {
    "namenode": ("hdfs", hadoop.DAEMONS["namenode"], hadoop.READY["namenode"]),
    "datanode": ("hdfs", hadoop.DAEMONS["datanode"], hadoop.READY["datanode"]),
    "resourcemanager": (
        "yarn",
        "org.apache.hadoop.yarn.server.resourcemanager.ResourceManager",
        "Transitioned to active state",
    ),
    "nodemanager": (
        "yarn",
        "org.apache.hadoop.yarn.server.nodemanager.NodeManager",
        "Registered with ResourceManager",
    ),
}
"""Each daemon's user, its class, and what it logs once it serves."""

SITES: dict[str, dict[str, object]] = {
    "core-site": {"fs.defaultFS": "hdfs://master:8020", "hadoop.tmp.dir": "/var/${user.name}"},
    "hdfs-site": {
        "dfs.replication": 1,
        "dfs.heartbeat.interval": 1,
        "dfs.namenode.safemode.extension": 0,
        "dfs.namenode.edits.noeditlogchannelflush": "true",
    },
    "yarn-site": {
        "yarn.resourcemanager.hostname": "master",
        "yarn.resourcemanager.connect.retry-interval.ms": 1000,
        "yarn.resourcemanager.am.max-attempts": 1,
        "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": 300,
        "yarn.scheduler.minimum-allocation-mb": 256,
        # A host has room for one executor of conf/spark.conf, beside an application master.
        "yarn.nodemanager.resource.memory-mb": 7168,
        "yarn.nodemanager.log-dirs": "/var/yarn/logs",
        "yarn.nodemanager.vmem-check-enabled": "false",
        "yarn.nodemanager.disk-health-checker.enable": "false",
    },
    "capacity-scheduler": {
        "yarn.scheduler.capacity.root.queues": "default",
        "yarn.scheduler.capacity.root.default.capacity": 100,
        "yarn.scheduler.capacity.maximum-am-resource-percent": 0.5,
        "yarn.scheduler.capacity.node-locality-delay": -1,
    },
}
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
SPARK_DEFAULTS = {
    "spark.master": "yarn",
    "spark.pyspark.python": PYTHON,
    "spark.yarn.jars": f"local:{DEPENDENCIES}/pyspark/jars/*",
    "spark.executor.memory": "1g",
    "spark.executor.memoryOverhead": "3g",
    "spark.ui.enabled": "false",
    "spark.driver.extraJavaOptions": QUICK_JVM,
    "spark.executor.extraJavaOptions": QUICK_JVM,
    "spark.yarn.am.extraJavaOptions": QUICK_JVM,
}
MAKE_HOME = f"""
import hdfs_native
client = hdfs_native.Client()
client.mkdirs("/user/{SUBMITTER}", 0o755, True)
client.set_owner("/user/{SUBMITTER}", "{SUBMITTER}", "{SUBMITTER}")
"""


class TestBed:
    """The hosts `edge`, `master` and `worker1` onwards, whose files and logs lie in one folder."""

    __test__ = False  # For pytest, which goes by the name.

    def __init__(self, home: Path) -> None:
        self.home = home
        self.network = Network(home / "hosts")
        self._java_home = Path(shutil.which("java") or "java").resolve().parents[1]
        # On some processors, OpenBLAS is right only with the settings that the machine has.
        inherited = {key: value for key, value in os.environ.items() if key.startswith("OPENBLAS")}
        self._variables = inherited | {
            "PATH": f"/opt/mapfit/bin:{DEPENDENCIES}/pyspark/bin:{self._java_home}/bin"
            ":/usr/bin:/bin:/usr/sbin:/sbin",
            "LANG": "C.UTF-8",
            "JAVA_HOME": str(self._java_home),
            "HADOOP_CONF_DIR": CONF,
            "SPARK_HOME": f"{DEPENDENCIES}/pyspark",
            "SPARK_CONF_DIR": "/opt/spark/conf",
        }

    def up(self, count: int, outlive: bool = False) -> None:
        """Start `count` workers. All ends with this process, unless it is to `outlive` it."""
        hadoop.fetch_jars()
        workers = [f"worker{number}" for number in range(1, count + 1)]
        self._configure(count)
        self._install()
        mounts = {
            "/opt/mapfit": self.home / "python",
            DEPENDENCIES: Path(sysconfig.get_path("purelib")),
            "/opt/hadoop/jars": hadoop.JARS,
            CONF: self.home / "hadoop",
            "/opt/spark/conf": self.home / "spark",
            sys.base_prefix: Path(sys.base_prefix),
            str(self._java_home): self._java_home,
        }
        try:
            users = (SUBMITTER, "hdfs", "yarn")
            self.network.up(["edge", "master", *workers], users, mounts, outlive)
            self.run("master", *JAVA, hadoop.DAEMONS["namenode"], "-format", user="hdfs")
            self._start(["master"], ["namenode", "resourcemanager"])
            self._start(workers, ["datanode", "nodemanager"])
            self.run("master", PYTHON, "-c", MAKE_HOME, user="hdfs")
            self.run("edge", PYTHON, "-m", "mapfit", "jobs", ".")
        except BaseException:
            self.down()
            raise

    def down(self) -> None:
        self.network.down()

    def command(self, host: str, user: str = SUBMITTER) -> list[str]:
        """The words that run a program on a host, in the user's home folder."""
        return self.network.command(host, user, self._variables)

    def run(self, host: str, *words: object, user: str = SUBMITTER) -> str:
        """What a program prints on a host. It must succeed."""
        return _run(*self.command(host, user), *words)

    @property
    def edge_home(self) -> Path:
        """The submitter's home folder on the edge host, as this machine sees it."""
        return self.network.home / "edge/home" / SUBMITTER

    def _configure(self, count: int) -> None:
        passed_on = {"yarn.nodemanager.env-whitelist": ",".join(self._variables)}
        for name, settings in (SITES | {"yarn-site": SITES["yarn-site"] | passed_on}).items():
            hadoop.write_site(self.home / f"hadoop/{name}.xml", settings)
        for name in hadoop.WEB_FOLDERS:
            (self.home / "hadoop" / name).mkdir(parents=True)
        (self.home / "hadoop/log4j.properties").write_text(hadoop.LOGGING)
        (self.home / "spark").mkdir()
        defaults = SPARK_DEFAULTS | {"spark.executor.instances": count}
        lines = (f"{key} {value}\n" for key, value in defaults.items())
        (self.home / "spark/spark-defaults.conf").write_text("".join(lines))

    def _install(self) -> None:
        """Make the hosts' Python: mapfit from its wheel, and the dependencies of this Python."""
        source = self.home / "source"  # Building in the checkout would leave files there.
        for name in ("mapfit", "jobs", "conf"):
            shutil.copytree(
                ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__")
            )
        for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(ROOT / name, source)
        pip = (sys.executable, "-m", "pip")
        offline = ("--no-deps", "--no-index")
        _run(*pip, "wheel", *offline, "--no-build-isolation", "--wheel-dir", self.home, source)
        environment = self.home / "python"
        _run(Path(sys.executable).resolve(), "-m", "venv", "--without-pip", environment)
        (wheel,) = self.home.glob("*.whl")
        _run(*pip, "--python", environment, "install", *offline, "--ignore-installed", wheel)
        (packages,) = environment.glob("lib/*/site-packages")
        (packages / "dependencies.pth").write_text(DEPENDENCIES)
        script = environment / "bin/mapfit"
        script.write_text(script.read_text().replace(str(environment), "/opt/mapfit"))

    def _start(self, hosts: list[str], daemons: list[str]) -> None:
        """Start these daemons on each of the hosts, and wait until they serve."""
        started = []
        for host in hosts:
            for name in daemons:
                user, main_class, ready = DAEMONS[name]
                log = self.network.home / host / f"{name}.log"
                process = hadoop.launch([*self.command(host, user), *JAVA, main_class], log)
                started.append((process, log, ready))
        deadline = time.monotonic() + START_SECONDS
        for process, log, ready in started:
            hadoop.await_line(process, log, ready, deadline)


def _run(*words: object) -> str:
    done = subprocess.run(
        list(map(str, words)), stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"{words} failed:\n{done.stdout[-6000:]}\n{done.stderr[-6000:]}")
    return done.stdout


def main(action: str, *arguments: str) -> None:
    bed = TestBed(hadoop.STATE / "testbed")
    if action == "down":
        bed.down()
        shutil.rmtree(bed.home, ignore_errors=True)
    elif os.geteuid():
        sys.exit("the test bed makes network namespaces, which needs root")
    elif missing := [program for program in PROGRAMS if not shutil.which(program)]:
        sys.exit(f"the test bed needs {', '.join(missing)}: see docs/test-bed.md")
    elif action == "run":
        words = [*bed.command(arguments[0]), *arguments[1:]]
        os.execvp(words[0], words)
    elif bed.home.exists():
        sys.exit("the test bed is up already, or was not stopped: run make cluster-down")
    else:
        bed.up(int(arguments[0]), outlive=True)
        print(f"For a shell on the edge host: {sys.executable} -m cluster.testbed run edge bash")
        print(f"Its home folder is {bed.edge_home}")


if __name__ == "__main__":
    main(*sys.argv[1:])
