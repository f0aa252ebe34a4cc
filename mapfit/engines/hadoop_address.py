"""The address by which a Hadoop cluster knows this machine."""

import os
import socket
from pathlib import Path
from xml.etree import ElementTree

MASTERS = ("yarn.resourcemanager.hostname", "yarn.resourcemanager.address", "dfs.namenode.rpc-addr")
"""How the names of the settings that name one of the cluster's hosts begin."""


def driver_address(job_settings: dict[str, str]) -> str:
    """Loopback if tasks run on this machine, and else its address on the route to the cluster."""
    settings = _settings() | job_settings
    if settings.get("mapreduce.framework.name", "local") == "local":
        return "127.0.0.1"
    masters = [value for name, value in settings.items() if name.startswith(MASTERS)]
    for master in (*masters, settings.get("fs.defaultFS", "").removeprefix("hdfs://")):
        host = master.partition("/")[0].partition(":")[0]
        if host not in ("", "0.0.0.0") and (address := _route_to(host)):
            return address
    return socket.gethostbyname(socket.gethostname())  # Hadoop's own client gives this one.


def _settings() -> dict[str, str]:
    home = os.environ.get("HADOOP_HOME")
    default = f"{home}/etc/hadoop" if home else "/etc/hadoop/conf"
    return {
        entry.findtext("name", "").strip(): entry.findtext("value", "").strip()
        for file in sorted(Path(os.environ.get("HADOOP_CONF_DIR", default)).glob("*-site.xml"))
        for entry in ElementTree.parse(file).iter("property")
    }


def _route_to(host: str) -> str | None:
    """Connecting a datagram socket chooses its own address, and sends nothing."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            probe.connect((host, 1))
        except OSError:
            return None
        return str(probe.getsockname()[0])
