"""The files of docker/ and deploy/, against their schemas and against the server that they configure."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from tests.deploy.dockerfile import instructions
from tests.servers import ROOT
from whisper_live.cli import serve
from whisper_live.cli.environment import PREFIX
from whisper_live.server.routes.probes import PUBLIC_PATHS
from whisper_live.server.settings import ServerSettings

KUBERNETES = ROOT / "deploy/kubernetes"
DEFAULTS = ServerSettings()


def program(name):
    return shutil.which(name, path=f"{Path(sys.executable).parent}:{os.environ['PATH']}") or pytest.skip(f"no {name}")


def manifest(name):
    return yaml.safe_load((KUBERNETES / name).read_text())


def parse_flags(flags):
    serve.add_arguments(parser := argparse.ArgumentParser())
    return parser.parse_args(flags)


def test_the_dockerfile_passes_its_linter():
    result = subprocess.run([program("hadolint"), ROOT / "docker/Dockerfile"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("target", ["cpu", "gpu", "tensorrt"])
def test_each_image_is_not_root_and_names_real_extras_and_flags(target):
    image = dict(instructions(target))
    assert int(image["USER"]) > 0
    assert {"HEALTHCHECK", "VOLUME"} <= set(image)
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set(re.search(r"/src\[(.*)\]", image["RUN"])[1].split(",")) <= set(extras)
    command, *flags = json.loads(image["CMD"])
    assert command == "serve"
    parse_flags(flags)


@pytest.mark.parametrize(("files", "target"), [(["compose"], "cpu"), (["compose", "compose.gpu"], "gpu")])
def test_compose_accepts_its_files(files, target):
    command = [program("docker-compose"), *(f"--file={ROOT}/docker/{name}.yaml" for name in files), "config"]
    variables = {"CERTIFICATE": "/keys/site.pem", "PREFIX": "/speech"}
    services = yaml.safe_load(subprocess.check_output(command, env=variables))["services"]
    assert services["server"]["build"]["target"] == target
    assert int(services["server"]["stop_grace_period"].removesuffix("s")) > DEFAULTS.drain_s
    mounts = {mount["target"]: mount["source"] for mount in services["proxy"]["volumes"]}
    assert mounts[services["proxy"]["environment"]["CERTIFICATE"]] == variables["CERTIFICATE"]


@pytest.mark.parametrize("name", manifest("kustomization.yaml")["resources"])
def test_kubernetes_manifests_fit_their_schemas(name):
    pytest.importorskip("kubernetes_validate").validate(manifest(name), "1.34", strict=True)


def test_the_pod_fits_the_server():
    pod = manifest("deployment.yaml")["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert pod["enableServiceLinks"] is False
    assert (
        pod["terminationGracePeriodSeconds"] > DEFAULTS.drain_s + container["lifecycle"]["preStop"]["sleep"]["seconds"]
    )
    assert pod["securityContext"]["runAsUser"] == int(dict(instructions("gpu"))["USER"])
    assert container["ports"][0]["containerPort"] == DEFAULTS.port
    assert {container[probe]["httpGet"]["path"] for probe in ("livenessProbe", "readinessProbe")} <= set(PUBLIC_PATHS)


def test_prometheus_needs_no_key_on_the_port_that_the_pod_names(monkeypatch):
    template = manifest("deployment.yaml")["spec"]["template"]
    for variable in template["spec"]["containers"][0]["env"]:
        monkeypatch.setenv(variable["name"], variable.get("value", "a secret"))
    settings = serve.settings_from(parse_flags([]))
    assert (settings.needs_key, settings.open_metrics_port) == (True, True)
    assert template["metadata"]["annotations"]["prometheus.io/port"] == str(settings.metrics_port)


def test_every_variable_is_a_flag():
    text = "".join(
        path.read_text() for path in (*(ROOT / "docker").glob("*.*"), *KUBERNETES.iterdir()) if path.is_file()
    )
    text += (ROOT / "docker/Dockerfile").read_text()
    assert {name.lower() for name in re.findall(rf"{PREFIX}(\w+)", text)} <= set(vars(parse_flags([])))
