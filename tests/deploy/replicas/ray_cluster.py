"""A real Ray cluster of two nodes, which starts only where there is no network but loopback."""

import os
import re
import sys
import tempfile
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.deploy.replicas.isolation import is_isolated
from tests.harness import PATIENT_LAG_S, free_port, process_server, until

_TOKEN = "a-test-cluster"


@dataclass
class Cluster:
    address: str
    nodes: list[psutil.Process]
    metrics_ports: list[int]

    def processes(self, title):
        """For each node, those of its processes whose title starts so."""
        return [[child for child in node.children(recursive=True) if _titled(child, title)] for node in self.nodes]

    def replicas(self):
        return self.processes("ray::ServeReplica")

    def exported(self, name):
        """Each replica's value of whisperlive_NAME, from the nodes' exporters."""
        for port in self.metrics_ports:
            request = urllib.request.Request(f"http://127.0.0.1:{port}", headers={"Authorization": f"Bearer {_TOKEN}"})
            with urllib.request.urlopen(request) as reply:
                yield from map(float, re.findall(rf"(?m)^ray_whisperlive_{name}{{.*}} (\S+)$", reply.read().decode()))


def _titled(process, title):
    with suppress(psutil.Error):
        return " ".join(process.cmdline()).startswith(title)
    return False


def _environment():
    assert is_isolated(), "Ray may only start in a network namespace that has nothing but loopback"
    return os.environ | {
        "RAY_USAGE_STATS_ENABLED": "0",
        "HF_HUB_OFFLINE": "1",
        "RAY_AUTH_TOKEN": _TOKEN,
        "RAY_metrics_report_interval_ms": "1000",
        "RAY_SERVE_QUEUE_LENGTH_RESPONSE_DEADLINE_S": "5",  # On a busy machine a slow answer would skew the spread.
        "RAY_worker_niceness": "0",  # At Ray's default of 15, any other busy process starves the replicas.
        "PYTHONDONTWRITEBYTECODE": "",  # Or each of some twenty processes compiles Ray anew.
        "PYTHONUNBUFFERED": "1",
    }


@contextmanager
def ray_cluster():
    """Each node has room for one replica."""
    port = free_port()
    cluster = Cluster(f"127.0.0.1:{port}", [], [free_port(), free_port()])
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        stack.callback(_kill, cluster.nodes)
        head = ["--head", f"--port={port}", "--include-dashboard=false", "--no-monitor", f"--temp-dir={folder}"]
        worker = [f"--address={cluster.address}", "--include-log-monitor=false"]  # The head's reads the same folder.
        for role, metrics_port in zip((head, worker), cluster.metrics_ports, strict=True):
            command = [Path(sys.executable).with_name("ray"), "start", "--block", "--disable-usage-stats", *role]
            command += ["--num-cpus=1", "--num-gpus=0", "--object-store-memory=80000000"]
            command += [f"--metrics-export-port={metrics_port}", "--dashboard-agent-listen-port=0"]
            command += ["--min-worker-port=0", "--max-worker-port=0"]
            log = Path(folder, f"node-{len(cluster.nodes)}.log")
            output = stack.enter_context(log.open("w"))
            cluster.nodes.append(node := psutil.Popen(command, env=_environment(), stdout=output, stderr=output))
            until(lambda log=log, node=node: "runtime started" in log.read_text() or node.poll() is not None, 120)
            assert node.poll() is None, log.read_text()
        yield cluster


def ray_server(*flags):
    """`whisper-live ray` with whisper-tiny, once it is ready."""
    command = [Path(sys.executable).with_name("whisper-live"), "ray", "--port", free_port(), "--model", "tiny"]
    return process_server(command=[*map(str, [*command, "--max_lag", PATIENT_LAG_S, *flags])], env=_environment())


def _kill(nodes):
    living = (node for node in nodes if node.poll() is None)
    for process in [member for node in living for member in (node, *node.children(recursive=True))]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
