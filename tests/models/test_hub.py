"""Downloads, against a small imitation of the Hub on loopback. The library reads its address once, at import."""

import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "1" * 40
REPOSITORIES = {
    "a/gated": ["config.json", "model.safetensors"],
    "a/both": ["config.json", "model.safetensors", "pytorch_model.bin"],
    "a/pickled": ["config.json", "pytorch_model.bin", "optimizer.pt"],
    "a/adapter": ["adapter_config.json", "adapter_model.safetensors"],
    "a/empty": ["config.json"],
}
DOWNLOAD = """
import sys
from whisper_live.errors import ModelError
from whisper_live.models.hub import download_model
for repository in sys.argv[1:]:
    try:
        print(*sorted(file.name for file in download_model(repository).iterdir()))
    except ModelError as error:
        print(error)
"""


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        parts = self.path.partition("?")[0].removeprefix("/api/models").strip("/").split("/")
        repository, status, error, body = "/".join(parts[:2]), 200, None, {}
        if repository not in REPOSITORIES:
            status, error = 401, "RepoNotFound"
        elif "resolve" in parts and repository == "a/gated":
            status, error = 401, "GatedRepo"
        elif "tree" in parts:
            body = [{"type": "file", "path": name, "size": 2, "oid": COMMIT} for name in REPOSITORIES[repository]]
        elif "resolve" not in parts:
            body = {"id": repository, "sha": COMMIT, "siblings": [{"rfilename": n} for n in REPOSITORIES[repository]]}
        content = json.dumps(body).encode()
        self.send_response(status)
        headers = {"Content-Length": len(content), "ETag": f'"{COMMIT}"', "X-Repo-Commit": COMMIT}
        for name, value in (headers | ({"X-Error-Code": error} if error else {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def download(port, home, *repositories):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_HOME": str(home), "HF_ENDPOINT": f"http://127.0.0.1:{port}", "no_proxy": "127.0.0.1"}
    command = [sys.executable, "-c", DOWNLOAD, *repositories]
    return subprocess.check_output(command, env=environment, text=True).splitlines()


def test_one_form_of_the_weights_is_fetched_and_each_failure_names_its_cause(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        gated, both, pickled, adapter, empty, unknown = download(hub.server_port, tmp_path, *REPOSITORIES, "a/unknown")
        hub.shutdown()
    assert (both, pickled) == ("config.json model.safetensors", "config.json pytorch_model.bin")
    assert adapter == "adapter_config.json adapter_model.safetensors"
    assert "is gated" in gated
    assert "no such model" in unknown
    assert all("set HF_TOKEN" in message for message in (gated, unknown))
    assert "holds no model" in empty

    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        cached, partly_cached, new = download(refusing.getsockname()[1], tmp_path, "a/adapter", "a/empty", "a/new")
    assert cached == adapter
    assert all("Check the network" in message for message in (partly_cached, new))
