"""HAProxy with docker/haproxy.cfg, finding its servers by DNS as it does under compose."""

import os
import re
import shutil
import socket
import socketserver
import ssl
import struct
import subprocess
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from tests.harness import ROOT, free_port, http_url, until

HAPROXY = shutil.which("haproxy", path=f"{os.environ['PATH']}:/usr/sbin")


@dataclass
class Proxy:
    url: str
    trust: ssl.SSLContext | None
    process: subprocess.Popen
    log_file: Path

    def wait_for_replicas(self, count):
        """Until that many have answered through the proxy, as its log says."""

        def answered():
            with suppress(httpx.TransportError):
                httpx.get(http_url(self.url, "/ready"), verify=self.trust or False)
            return len(set(re.findall(r"(replica\d+) 200 ", self.log_file.read_text()))) == count

        until(answered)


@contextmanager
def haproxy(folder, hosts, port, tls=True, prefix="/speech", run_as=""):
    """Before the servers that listen on `port` at each of `hosts`."""
    listen, pem, log_file = f"127.0.0.1:{free_port()}", folder / "proxy.pem", folder / "haproxy.log"
    trust = certify(pem) if tls else None
    with _nameserver(hosts) as nameserver, log_file.open("w") as log:
        variables = {"LISTEN": listen, "REPLICAS": f"server:{port}", "NAMESERVER": nameserver}
        variables |= {"CERTIFICATE": str(pem) if tls else "", "PREFIX": prefix, "RUN_AS": run_as}
        command = [HAPROXY, "-db", "-f", ROOT / "docker/haproxy.cfg"]
        process = subprocess.Popen(command, env=variables, stdout=log, stderr=log)
        try:
            yield Proxy(f"{'wss' if tls else 'ws'}://{listen}{prefix}", trust, process, log_file)
        finally:
            process.kill()
            process.wait()


def certify(pem):
    """Write a certificate for 127.0.0.1 with its key, and return a context that trusts it."""
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    options = "-addext subjectAltName=IP:127.0.0.1 -keyout -"
    pem.write_bytes(subprocess.run(f"{request} {options}".split(), capture_output=True, check=True).stdout)
    pem.chmod(0o600)
    return ssl.create_default_context(cafile=pem)


@contextmanager
def _nameserver(hosts):
    """Stands in for Docker's: every name has all of these addresses."""

    class Answer(socketserver.BaseRequestHandler):
        def handle(self):
            query, sender = self.request
            question = query[12 : query.index(0, 12) + 5]
            found = hosts if question[-4:-2] == b"\0\1" else []
            records = (struct.pack("!HHHIH", 0xC00C, 1, 1, 600, 4) + socket.inet_aton(host) for host in found)
            header = query[:2] + struct.pack("!5H", 0x8180, 1, len(found), 0, 0)
            sender.sendto(header + question + b"".join(records), self.client_address)

    with socketserver.UDPServer(("127.0.0.1", 0), Answer) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()
