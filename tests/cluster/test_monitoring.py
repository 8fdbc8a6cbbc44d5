"""The chart's monitors, alerts and dashboard in a real Prometheus, and the operator's log."""

import json
import os
import re
import subprocess
import urllib.parse

import pytest
import yaml

import triton_sandbox
from tests.chart.test_chart import ROOT, of_kind, render
from tests.cluster.harness import eventually
from tests.cluster.models import code, manifest, model
from tests.cluster.sleeping import Client
from triton_sandbox.node.network import NODE_ADDRESS

PROMETHEUS = "prometheus==2.34.0"
GET = "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1], timeout=20).read().decode())"
EVERYTHING = dict.fromkeys(("operator", "servers", "alerts", "dashboard"), True)


def scrape_config(monitor, kubeconfig, namespace):
    """What prometheus-operator makes of a PodMonitor."""

    def meta(kind, label):
        return f"__meta_kubernetes_pod_{kind}_{re.sub('[^A-Za-z0-9]', '_', label)}"

    selector, (endpoint,) = monitor["spec"]["selector"], monitor["spec"]["podMetricsEndpoints"]
    kept = {meta("label", key): value for key, value in selector.get("matchLabels", {}).items()}
    kept |= {meta("labelpresent", each["key"]): "true" for each in selector.get("matchExpressions", [])}
    kept["__meta_kubernetes_pod_container_port_name"] = endpoint["port"]
    own = [
        {"source_labels": each["sourceLabels"], "target_label": each["targetLabel"]}
        for each in endpoint.get("relabelings", [])
    ]
    return {
        "job_name": monitor["metadata"]["name"],
        "scrape_interval": endpoint["interval"],
        "kubernetes_sd_configs": [{"role": "pod", "kubeconfig_file": kubeconfig, "namespaces": {"names": [namespace]}}],
        "relabel_configs": [
            *({"action": "keep", "source_labels": [label], "regex": value} for label, value in kept.items()),
            {"source_labels": ["__meta_kubernetes_pod_name"], "target_label": "pod"},
            *own,
        ],
    }


@pytest.fixture
def chart():
    return render(monitoring=EVERYTHING | {"interval": "1s"})


@pytest.fixture
def operator_pod(cluster):
    return cluster.get("pods", "-A", "-l", "app.kubernetes.io/name=triton-operator")["items"][0]["metadata"]


@pytest.fixture
def prometheus(ns, chart, operator_pod, tmp_path):
    """Gives a function that calls its API."""
    if "TRITON_TEST_KUBECONFIG" in os.environ:
        pytest.skip("only the sandbox's pods can be reached from here")
    sandbox, (rules,) = triton_sandbox.current(), of_kind(chart, "PrometheusRule")
    places = zip(of_kind(chart, "PodMonitor"), (operator_pod["namespace"], ns.name), strict=True)
    jobs = [scrape_config(monitor, str(sandbox.kubeconfig), namespace) for monitor, namespace in places]
    settings = {"global": {"evaluation_interval": "1s"}, "rule_files": ["rules.yaml"], "scrape_configs": jobs}
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules["spec"]))
    (tmp_path / "prometheus.yaml").write_text(yaml.safe_dump(settings))
    program, address = triton_sandbox.programs("prometheus", PROMETHEUS) / "bin/prometheus", f"{NODE_ADDRESS}:9090"
    options = f"--config.file={tmp_path}/prometheus.yaml", f"--storage.tsdb.path={tmp_path}/data"
    command = sandbox.command([str(program), *options, f"--web.listen-address={address}"])

    def call(path, **query):
        return ns.python(GET, f"http://{address}/api/v1/{path}?{urllib.parse.urlencode(query)}")["data"]

    with subprocess.Popen(command.argv, env=command.env, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("Server is ready" in line for line in process.stderr)
            yield call
        finally:
            process.kill()


def test_prometheus_scrapes_both_and_every_query_finds_its_metrics(ns, chart, prometheus, operator_pod):
    web = ns.serve(manifest({"m": model(2, code(3, on_load="1 / 0"), version=1)}))
    web.patch(models={"m": {"version": 2}}).wait_stalled()
    idle = ns.model(manifest({"m": model(2)}, name="idle", autoscaling={"scaleToZero": {"idleAfter": "1s"}}))
    (dashboard,) = map(json.loads, of_kind(chart, "ConfigMap")[0]["data"].values())
    panels = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])]
    keda = yaml.safe_load((ROOT / "examples/scaling/keda.yaml").read_text())["spec"]["triggers"][0]["metadata"]["query"]
    queries = [query.replace("$namespace", ns.name).replace("$resource", ".+") for query in panels]
    queries = [query.replace("$__rate_interval", "1m") for query in queries]
    queries.append(keda.replace("default", ns.name).replace("doubler", "web"))

    def results(query):
        return prometheus("query", query=query)["result"]

    with web.traffic():
        for query in queries:
            eventually(lambda query=query: results(query), query)

    good = web.status()["currentRevision"]
    eventually(lambda: results(f'nv_inference_count{{revision="{good}"}}'), "Triton's metrics by revision")
    steps, canary = {"steps": [{"pods": 1, "pause": True}]}, f'resource_namespace="{ns.name}", canary="true"'
    other = ns.serve(manifest({"m": model(2, 3, version=1)}, name="other", rollout=steps))
    other.patch(models={"m": {"version": 2}}).wait_paused()
    (series,) = eventually(lambda: results(f"triton_operator_resource_pod_revision{{{canary}}}"), "a canary")
    assert series["metric"]["revision"] == other.status()["updateRevision"]
    assert series["metric"]["resource_pod"] == other.pods()[0]["metadata"]["name"]

    def stalled_alerts():
        alerts = [each["labels"] for each in prometheus("alerts")["alerts"]]
        return [
            (each["alertname"], each["resource"])
            for each in alerts
            if each.get("resource_namespace") == ns.name and "Stalled" in each["alertname"]
        ]

    assert eventually(stalled_alerts, "an alert") == [("InferenceModelStalled", "web")]
    of_idle = f'{{resource_namespace="{ns.name}", resource="idle"}}'
    eventually(lambda: results(f"min_over_time(triton_operator_resource_asleep{of_idle}[5s]) == 1"), "sleep")
    assert results(f"ALERTS{of_idle}") == []
    with Client(idle) as client:
        assert client("http") == 2
    eventually(lambda: results(f"triton_operator_resource_wakes_total{of_idle} == 1"), "a wake")
    eventually(lambda: results("triton_operator_wake_seconds_sum > 0"), "its time")

    rules = [rule for group in prometheus("rules")["groups"] for rule in group["rules"]]
    assert (len(rules), {rule["health"] for rule in rules}) == (8, {"ok"})
    texts = [rule["query"] for rule in rules] + panels + [each["query"] for each in dashboard["templating"]["list"]]
    named = {name for text in texts for name in re.findall(r"\b(?:nv|triton)_\w+", text)}
    assert len(named) > 15
    assert named <= set(prometheus("label/__name__/values"))
    for metric, outcome in [(metric, outcome) for metric in ("rollout", "load") for outcome in ("succeeded", "failed")]:
        assert results(f'triton_operator_{metric}_seconds_sum{{outcome="{outcome}"}} > 0')

    log = ns.cluster.kubectl("logs", "-n", operator_pod["namespace"], operator_pod["name"])
    ours = [json.loads(line) for line in log.splitlines() if ns.name in line]
    (failed,) = [line for line in ours if line.get("reason") == "LoadFailed"]
    assert (failed["level"], failed["resource"]) == ("warning", f"{ns.name}/web")
    assert "ZeroDivisionError" in failed["message"]
