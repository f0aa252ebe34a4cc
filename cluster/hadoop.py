"""Apache's own HDFS on loopback: python -m cluster.hadoop up|down

There is no YARN, because a MapReduce application master always listens on every interface.
MapReduce jobs run in Hadoop's LocalJobRunner instead. testbed.py runs YARN, on hosts of its own.
"""

import contextlib
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from xml.sax.saxutils import escape

HERE = Path(__file__).parent
STATE = HERE.parent / ".cluster"
JARS = STATE / "jars"
JAVA = [
    "java",
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-Djava.net.preferIPv4Stack=true",
    "--add-opens=java.base/java.lang=ALL-UNNAMED",
]
DAEMONS = {
    "namenode": "org.apache.hadoop.hdfs.server.namenode.NameNode",
    "datanode": "org.apache.hadoop.hdfs.server.datanode.DataNode",
}
READY = {"namenode": "NameNode RPC up at", "datanode": "Successfully sent block report"}
"""What each daemon logs once it serves."""
WEB_FOLDERS = ("webapps/hdfs", "webapps/datanode", "webapps/static")
"""The daemons need these on their class path, and Maven's jars lack them."""
COMMAND = """#!/bin/sh
case "$1" in
  version) class=util.VersionInfo ;;
  fs) class=fs.FsShell ;;
  jar) class=util.RunJar ;;
  *) echo "hadoop version|fs|jar" >&2; exit 2 ;;
esac
shift
exec {java} org.apache.hadoop.$class "$@"
"""
LOGGING = """log4j.rootLogger=INFO,console
log4j.logger.org.apache.hadoop.hdfs.server.datanode.DataNode.clienttrace=DEBUG
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.target=System.err
log4j.appender.console.layout=org.apache.log4j.PatternLayout
log4j.appender.console.layout.ConversionPattern=%d{yy/MM/dd HH:mm:ss} %p %c{2}: %m%n
"""


def fetch_jars() -> None:
    """Get the pinned jars from Maven, and build Pipes.java against them, once."""
    pipes = STATE / "pipes.jar"
    sources = (HERE / "pom.xml", HERE / "Pipes.java")
    if pipes.exists() and all(pipes.stat().st_mtime > file.stat().st_mtime for file in sources):
        return
    shutil.rmtree(JARS, ignore_errors=True)
    classes = STATE / "classes"
    goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
    for command in (
        ["mvn", "-q", "-B", "-f", sources[0], goal, f"-DoutputDirectory={JARS}"],
        ["javac", "-proc:none", "-cp", f"{JARS}/*", "-d", classes, sources[1]],
        ["jar", "cfe", pipes, "Pipes", "-C", classes, "."],
    ):
        subprocess.run(command, check=True)


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def write_site(path: Path, settings: Mapping[str, object]) -> None:
    """Write one of Hadoop's XML files of settings."""
    rows = (
        f"<property><name>{key}</name><value>{escape(str(value))}</value></property>"
        for key, value in settings.items()
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(["<configuration>", *rows, "</configuration>\n"]))


def launch(command: list[str], log: Path) -> subprocess.Popen[bytes]:
    """Start a daemon in a session of its own."""
    with log.open("w") as file:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, start_new_session=True
        )


def await_line(process: subprocess.Popen[bytes], log: Path, line: str, deadline: float) -> None:
    """Wait until a daemon has logged a line. The deadline is by `time.monotonic`."""
    while line not in (text := log.read_text()):
        if process.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"the {log.stem} did not start. {log} ends:\n{text[-3000:]}")
        time.sleep(0.1)


class Hadoop:
    """A cluster whose settings, data, logs and process ids all lie in one folder."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self._java = [*JAVA, "-cp", f"{home}/conf:{JARS}/*", f"-Dhadoop.home.dir={home}"]

    @property
    def uri(self) -> str:
        return (self.home / "uri").read_text()

    @property
    def mrjob_options(self) -> list[str]:
        jar = str(STATE / "pipes.jar")
        return [
            *("-r", "hadoop", "--hadoop-bin", str(self.home / "bin/hadoop")),
            *("--hadoop-streaming-jar", jar, "--python-bin", sys.executable),
            *("--no-bootstrap-mrjob", "--no-read-logs"),
        ]

    def up(self) -> None:
        fetch_jars()
        self._configure()
        self._run(DAEMONS["namenode"], "-format", "-force")
        try:
            self.start("namenode", "datanode")
        except BaseException:
            self.down()
            raise

    def start(self, *daemons: str) -> None:
        """Start some daemons, and wait until each serves."""
        started = {}
        for name in daemons:
            command = [*self._java, "-Xmx512m", DAEMONS[name]]
            started[name] = launch(command, self.home / f"{name}.log")
            (self.home / f"{name}.pid").write_text(str(started[name].pid))
        deadline = time.monotonic() + 120
        for name, process in started.items():
            await_line(process, self.home / f"{name}.log", READY[name], deadline)

    def stop(self, *daemons: str) -> None:
        for name in daemons:
            record = self.home / f"{name}.pid"
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                pid = record.read_text()
                # After a reboot the id may be another process's.
                command = subprocess.run(
                    ["ps", "-ww", "-o", "args=", "-p", pid], capture_output=True, text=True
                )
                if str(self.home) in command.stdout:
                    os.killpg(int(pid), signal.SIGKILL)
            record.unlink(missing_ok=True)

    def down(self) -> None:
        self.stop(*DAEMONS)

    def _run(self, *words: str) -> None:
        done = subprocess.run([*self._java, *words], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{' '.join(words)} failed:\n{done.stderr[-3000:]}")

    def _configure(self) -> None:
        for folder in (*(f"conf/{name}" for name in WEB_FOLDERS), "bin"):
            (self.home / folder).mkdir(parents=True)
        uri = f"hdfs://{free_address()}"
        ports = (
            "dfs.namenode.http-address dfs.datanode.address dfs.datanode.ipc.address"
            " dfs.datanode.http.address"
        )
        sites: dict[str, dict[str, object]] = {
            "core-site": {
                "fs.defaultFS": uri,
                "hadoop.tmp.dir": self.home / "data",
            },
            "hdfs-site": {name: free_address() for name in ports.split()}
            | {
                "dfs.replication": 1,
                "dfs.datanode.hostname": "127.0.0.1",
                "dfs.namenode.safemode.extension": 0,
                "dfs.heartbeat.interval": 1,
                "dfs.namenode.edits.noeditlogchannelflush": "true",
            },
            "mapred-site": {
                "mapreduce.jobtracker.staging.root.dir": self.home / "staging",
                "mapreduce.client.completion.pollinterval": 100,
                "mapreduce.client.progressmonitor.pollinterval": 100,
                "mapreduce.local.map.tasks.maximum": 2,
            },
        }
        for name, settings in sites.items():
            write_site(self.home / f"conf/{name}.xml", settings)
        (self.home / "conf/log4j.properties").write_text(LOGGING)
        (self.home / "uri").write_text(uri)
        (self.home / "bin/hadoop").write_text(COMMAND.format(java=shlex.join(self._java)))
        (self.home / "bin/hadoop").chmod(0o755)


def main(action: str) -> None:
    hadoop = Hadoop(STATE / "hadoop")
    if action == "down":
        hadoop.down()
        shutil.rmtree(hadoop.home, ignore_errors=True)
    elif hadoop.home.exists():
        sys.exit("the cluster is up already, or was not stopped: run make cluster-down")
    else:
        hadoop.up()
        print(f"HDFS is at {hadoop.uri}\nexport HADOOP_CONF_DIR={hadoop.home}/conf")
        print(f"mrjob's options: {shlex.join(hadoop.mrjob_options)}")


if __name__ == "__main__":
    main(sys.argv[1])
