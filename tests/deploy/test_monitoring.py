"""The dashboard, the alert rules, the autoscaler and the manual, against the metrics that the server exports."""

import json
import re
import shutil
import subprocess

import pytest
import yaml

from tests.servers import ROOT
from whisper_live.engine.metrics import EngineMetrics
from whisper_live.server.metrics import Metrics

ALERTS = ROOT / "deploy/monitoring/alerts.yaml"
DASHBOARD = json.loads((ROOT / "deploy/monitoring/grafana-dashboard.json").read_text())
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
PANEL_QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
_SUFFIXES = {"counter": ["_total"], "gauge": [""], "histogram": ["_bucket", "_sum", "_count"]}


def exported():
    """The label names of each series, and the name of its metric as the manual gives it."""
    (front_end := Metrics()).measure_process("server")
    series = {}
    for registry in (front_end.registry, EngineMetrics().registry):
        for collector in registry._collector_to_names:
            for family in collector.collect():
                if family.name.startswith("whisperlive_"):
                    documented = family.name + "_total" * (family.type == "counter")
                    series |= {family.name + end: (collector._labelnames, documented) for end in _SUFFIXES[family.type]}
    return series


def names_in(text):
    return set(re.findall(r"whisperlive_\w+", text))


def test_every_query_uses_only_series_and_labels_that_exist():
    series = exported()
    for query in [*PANEL_QUERIES, *(rule["expr"] for rule in RULES)]:
        labels = {"instance", "job", "le", "app_kubernetes_io_name"}.union(
            *(series[name][0] for name in names_in(query))
        )
        grouped = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
        assert {*grouped, *re.findall(r'(\w+)[!=]=?~?"', query)} <= labels, query


def test_the_manual_has_every_metric_and_the_autoscaler_only_real_ones():
    assert names_in((ROOT / "docs/deployment.md").read_text()) == {name for _, name in exported().values()}
    assert set() < names_in((ROOT / "deploy/kubernetes/autoscaler.yaml").read_text()) <= set(exported())


@pytest.mark.skipif(not shutil.which("promtool"), reason="Prometheus's promtool is not installed")
def test_prometheus_accepts_the_rules_and_the_dashboards_queries(tmp_path):
    queries = [query.replace("$__rate_interval", "1m") for query in PANEL_QUERIES]
    rules = [{"record": f"panel{number}", "expr": query} for number, query in enumerate(queries)]
    (tmp_path / "panels.yaml").write_text(yaml.safe_dump({"groups": [{"name": "panels", "rules": rules}]}))
    subprocess.run(["promtool", "check", "rules", ALERTS, tmp_path / "panels.yaml"], check=True)


@pytest.mark.skipif(not shutil.which("promtool"), reason="Prometheus's promtool is not installed")
@pytest.mark.parametrize(
    ("counts", "alerts"),
    [("0x20 1x5", 1), ("_x20 1x5", 1), ("0x25", 0), ("_x20 0x5", 0), ("1x25", 0)],
    ids=["the first failure", "before the first scrape", "none", "a new server", "an old failure"],
)
def test_one_failed_session_raises_the_alert(tmp_path, counts, alerts):
    check = {
        "expr": 'count(ALERTS{alertname="WhisperLiveSessionsFailing", alertstate="firing"}) or vector(0)',
        "eval_time": "23m",
        "exp_samples": [{"labels": "{}", "value": alerts}],
    }
    series = {"series": 'whisperlive_errors_total{instance="a", type="internal"}', "values": counts}
    case = {"interval": "1m", "input_series": [series], "promql_expr_test": [check]}
    (tmp_path / "test.yaml").write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": [case]}))
    subprocess.run(["promtool", "test", "rules", tmp_path / "test.yaml"], check=True)
