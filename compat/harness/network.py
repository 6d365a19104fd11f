"""A private network of Linux namespaces whose links between nodes can be cut.

Each node has a namespace, joined to the others through a routing hub. The calling thread moves into
the hub, so its sockets and children reach every node throughout, as clients often do in a partition.
"""

import ctypes
import os
import subprocess
from pathlib import Path

from harness import install
from harness.expect import expect
from harness.run import Run

_CLONE_NEWNET = 0x4000_0000


class Network:
    def __init__(self, run: Run, size: int) -> None:
        expect(os.geteuid() == 0, "making network namespaces takes root")
        install.debian("iproute2")
        self._ids = range(1, size + 1)
        for node_id in (0, *self._ids):
            _ip(f"netns add {_namespace(node_id)}")
            run.callback(_ip, f"netns delete {_namespace(node_id)}")
            _ip(f"-n {_namespace(node_id)} link set lo up")
        outside = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        run.callback(os.close, outside)
        with Path("/run/netns", _namespace(0)).open() as hub:
            _enter(hub.fileno())
        run.callback(_enter, outside)
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
        for node_id in self._ids:
            namespace, gateway = _namespace(node_id), f"10.0.{node_id}.1"
            _ip(f"link add node{node_id} up type veth peer name hub netns {namespace}")
            _ip(f"address add {gateway}/24 dev node{node_id}")
            _ip(f"-n {namespace} address add {self.host(node_id)}/24 dev hub")
            _ip(f"-n {namespace} link set hub up")
            _ip(f"-n {namespace} route add default via {gateway}")

    def host(self, node_id: int) -> str:
        return f"10.0.{node_id}.2"

    def prefix(self, node_id: int) -> list[str]:
        """The words that run a command as that node."""
        return ["ip", "netns", "exec", _namespace(node_id)]

    def isolate(self, node_id: int) -> None:
        """Silently drops the packets between this node and the other nodes."""
        self._rules("add", node_id)

    def heal(self, node_id: int) -> None:
        self._rules("delete", node_id)

    def _rules(self, action: str, node_id: int) -> None:
        for other in self._ids:
            if other != node_id:
                _ip(f"rule {action} iif node{node_id} to {self.host(other)} blackhole")
                _ip(f"rule {action} iif node{other} to {self.host(node_id)} blackhole")


def _namespace(node_id: int) -> str:
    return f"klamm-compat-{os.getpid()}-{node_id}"


def _enter(descriptor: int) -> None:
    # `os.setns` came only with Python 3.12.
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "cannot enter a network namespace")


def _ip(arguments: str) -> None:
    subprocess.run(["ip", *arguments.split()], check=True)
