"""Hosts on one machine, each with its own network, processes and files. This needs root.

A host is a bubblewrap sandbox. Its namespaces have no names, so they go when its first process
ends. The bridge lies in such a sandbox too: the machine's own network gains no interface or port,
and the hosts have no route out.
"""

import contextlib
import json
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/sys")
"""What a host sees of the machine, read-only."""
SUBNET = "10.77.0"
SWITCH = "switch"
FIRST_UID = 61_000


class Network:
    """Some hosts on a bridge. `home/HOST` holds a host's own /tmp, /home and /var."""

    def __init__(self, home: Path) -> None:
        self.home = home

    def up(
        self,
        hosts: Sequence[str],
        users: Sequence[str],
        mounts: Mapping[str, Path],
        outlive: bool,
    ) -> None:
        """Start hosts that have these users, and see each folder in `mounts` under its key.

        Unless they are to `outlive` this process, they end when it does, however it ends.
        """
        addresses = {host: f"{SUBNET}.{number}" for number, host in enumerate(hosts, 1)}
        uids = {user: uid for uid, user in enumerate(users, FIRST_UID)}
        self._write_etc(addresses, uids)
        for host in (SWITCH, *hosts):
            self._start(host, uids, mounts, outlive)
        self._ip(SWITCH, "link add bridge0 type bridge", "link set bridge0 up")
        for host, address in addresses.items():
            self._ip(
                SWITCH,
                f"link add to-{host} type veth peer name eth0 netns {self.pid(host)}",
                f"link set to-{host} master bridge0 up",
            )
            self._ip(host, f"address add {address}/24 dev eth0", "link set eth0 up")

    def down(self) -> None:
        """End every process of every host."""
        for record in self.home.glob("*/sandbox.json"):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                process = Path(f"/proc/{self.pid(record.parent.name)}")
                # After a reboot the id may be another process's.
                if bytes(record.parent) in (process / "cmdline").read_bytes():
                    os.kill(int(process.name), signal.SIGKILL)
                    # It becomes a zombie only after all else in the sandbox has ended.
                    while "zombie" not in (process / "status").read_text():
                        time.sleep(0.02)
            record.unlink()

    def pid(self, host: str) -> int:
        """The id, on this machine, of a host's first process."""
        return int(json.loads((self.home / host / "sandbox.json").read_text())["child-pid"])

    def command(self, host: str, user: str, variables: Mapping[str, str]) -> list[str]:
        """The words that run a program on a host, as a user, with only these variables."""
        folder = "/" if user == "root" else f"/home/{user}"
        variables = {"HOME": folder, "USER": user, **variables}
        return [
            *("nsenter", f"--target={self.pid(host)}", "--mount", "--net", "--pid", "--uts"),
            *("setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"),
            *("env", "--ignore-environment", f"--chdir={folder}"),
            *(f"{name}={value}" for name, value in variables.items()),
        ]

    def _write_etc(self, addresses: Mapping[str, str], uids: Mapping[str, int]) -> None:
        everyone = {"root": 0, **uids}
        files = {
            "hosts": ["127.0.0.1 localhost", *(f"{at} {host}" for host, at in addresses.items())],
            "passwd": [f"{u}:x:{uid}:{uid}::/home/{u}:/bin/bash" for u, uid in everyone.items()],
            "group": [f"{user}:x:{uid}:" for user, uid in everyone.items()],
            "nsswitch.conf": ["passwd: files", "group: files", "hosts: files"],
        }
        (self.home / "etc").mkdir(parents=True)
        for name, lines in files.items():
            (self.home / "etc" / name).write_text("\n".join([*lines, ""]))

    def _start(
        self, host: str, uids: Mapping[str, int], mounts: Mapping[str, Path], outlive: bool
    ) -> None:
        own = self.home / host
        words = ["bwrap", "--unshare-net", "--unshare-pid", "--unshare-uts", "--hostname", host]
        words += [] if outlive else ["--die-with-parent"]
        for folder in SYSTEM:
            words += ["--ro-bind-try", folder, folder]
        words += ["--proc", "/proc", "--dev", "/dev", "--perms", "1777", "--tmpfs", "/dev/shm"]
        for file in (self.home / "etc").iterdir():
            words += ["--ro-bind", str(file), f"/etc/{file.name}"]
        for name in ("tmp", "var", "home"):
            (own / name).mkdir(parents=True)
            (own / name).chmod(0o755 if name == "home" else 0o1777)
            words += ["--bind", str(own / name), f"/{name}"]
        for user, uid in uids.items():
            (own / "home" / user).mkdir(mode=0o700)
            os.chown(own / "home" / user, uid, uid)
        for inside, outside in mounts.items():
            # bubblewrap would make the folders above a mount point for root alone.
            for parent in reversed(Path(inside).parents):
                words += ["--dir", str(parent)]
            words += ["--ro-bind", str(outside), inside]
        with (own / "sandbox.json").open("w") as record:
            sandbox = subprocess.Popen(
                [
                    *words,
                    "--info-fd",
                    str(record.fileno()),
                    "sh",
                    "-c",
                    "echo; exec sleep infinity",
                ],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[record.fileno()],
                start_new_session=True,
            )
        with sandbox.stdout as output:
            if (answer := output.readline()) != b"\n":
                (own / "sandbox.json").unlink()
                raise RuntimeError(f"the host {host} did not start: {answer.decode()}")

    def _ip(self, host: str, *commands: str) -> None:
        words = ["nsenter", f"--target={self.pid(host)}", "--net", "ip", "-batch", "-"]
        subprocess.run(words, input="\n".join(commands), text=True, check=True)
