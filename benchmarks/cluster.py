"""A Ray head and two workers on this machine, each in a network namespace of its own with no route out."""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

BIN = Path(sys.executable).parent
ADDRESSES = {"head": "10.213.0.1", "first": "10.213.0.2", "second": "10.213.0.3"}
ENVIRONMENT = os.environ | {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # `ray start` needs one that every node shares
    "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
}


def ip(command):
    return subprocess.run(["ip", *command.split()], check=True, capture_output=True, text=True).stdout


def can_make_namespaces():
    with suppress(OSError, subprocess.CalledProcessError):
        ip(f"netns add manyviews-{os.getpid()}")
        ip(f"netns delete manyviews-{os.getpid()}")
        return True
    return False


class Cluster:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.spaces = {node: f"manyviews-{os.getpid()}-{node}" for node in ADDRESSES}

    def start(self, node, *command, **options):
        inside = ["ip", "netns", "exec", self.spaces[node], *map(str, command)]
        return subprocess.Popen(inside, env=ENVIRONMENT, text=True, **options)

    def hidden_from(self, *nodes):
        """A folder in whose place these workers have an empty one of their own."""
        return self.folder / "-".join(["hidden", *nodes])

    def processes(self, node):
        return list(map(int, ip(f"netns pids {self.spaces[node]}").split()))

    def kill(self, node):
        for process in self.processes(node):
            with suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)

    def connect(self):
        head = self.spaces["head"]
        for node, space in self.spaces.items():
            ip(f"netns add {space}")
            if node == "head":
                ip(f"-n {head} link add eth0 type bridge")
            else:
                ip(f"-n {head} link add {node} type veth peer name eth0 netns {space}")
                ip(f"-n {head} link set {node} master eth0 up")
            for command in (
                f"address add {ADDRESSES[node]}/24 dev eth0",
                "link set eth0 up",
                "link set lo up",
            ):
                ip(f"-n {space} {command}")

    def start_ray(self, node):
        """The head has no cores for tasks, so that all work is known to be the workers'."""
        role = (
            f"--head --num-cpus 0 --temp-dir {self.folder}"
            if node == "head"
            else f"--address {ADDRESSES['head']}:6379 --num-cpus 1"
        )
        command = f"ray start {role} --node-ip-address {ADDRESSES[node]} --object-store-memory {2**28}"
        script = []  # ip gives each command mounts of its own
        for nodes in (["first"], ["first", "second"]):
            (hidden := self.hidden_from(*nodes)).mkdir(exist_ok=True)
            if node in nodes:
                script.append(f"mount -t tmpfs none {hidden}")
        if self.start(node, "sh", "-c", " && ".join([*script, command]), stdout=subprocess.DEVNULL).wait():
            raise RuntimeError(f"Ray did not start on the node {node}")


@contextmanager
def running_cluster():
    cluster = Cluster(tempfile.mkdtemp(prefix="ray"))
    try:
        cluster.connect()
        for node in ADDRESSES:
            cluster.start_ray(node)
        yield cluster
    finally:
        for node, space in cluster.spaces.items():
            with suppress(subprocess.CalledProcessError):
                cluster.kill(node)
                ip(f"netns delete {space}")
        shutil.rmtree(cluster.folder, ignore_errors=True)
