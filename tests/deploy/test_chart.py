"""The Helm chart, without a cluster."""

import re
import secrets

import httpx2
import pytest
import yaml

from app.cli.dev.ports import HOST, is_listening
from app.simulator.client import Fault
from tests.deploy.chart import (
    ALL_OPTIONS,
    CHART,
    build_environment,
    get_pod_spec,
    render_chart,
    run_helm,
)
from tests.deploy.commands import CommandError, install_binary
from tests.deploy.containers import Containers, assert_graceful_handoff, drop_schema
from tests.harness import wait_until

PROBES = ("startupProbe", "readinessProbe", "livenessProbe")


@pytest.mark.parametrize("flags", [(), ALL_OPTIONS], ids=["defaults", "all options"])
def test_chart_passes_lint(flags):
    assert "0 chart(s) failed" in run_helm("lint", "--strict", CHART, *flags)


@pytest.mark.parametrize(
    ("value", "expected_message"),
    [
        ("worker.replica=3", "'replica' not allowed"),
        ("worker.slots=0", "/worker/slots"),
        ("publicUrl=agents.example.com", "/publicUrl"),
        ("env.WARMLOOP_SECRET_KEY=plain", "/env/WARMLOOP_SECRET_KEY"),
        ("env.WARMLOOP_SHUTDOWN_GRACE_SECONDS=90", "/env/WARMLOOP_SHUTDOWN_GRACE_SECONDS"),
        ("ingress.enabled=true", "Set ingress.host"),
    ],
)
def test_invalid_value_is_reported(value, expected_message):
    with pytest.raises(CommandError, match=expected_message):
        render_chart("--set", value)


def test_autoscaler_controls_replicas_by_slot_usage():
    fixed, scaled = render_chart(), render_chart(*ALL_OPTIONS)

    for name in ("warmloop-api", "warmloop-worker"):
        assert fixed["Deployment", name]["spec"]["replicas"] == 2
        assert "replicas" not in scaled["Deployment", name]["spec"]
    (metric,) = scaled["HorizontalPodAutoscaler", "warmloop-worker"]["spec"]["metrics"]
    assert metric["pods"] == {
        "metric": {"name": "warmloop_worker_slots_in_use"},
        "target": {"type": "AverageValue", "averageValue": "187500m"},
    }


def test_termination_grace_period_follows_the_shutdown_setting():
    worker = render_chart(*ALL_OPTIONS)["Deployment", "warmloop-worker"]

    assert get_pod_spec(worker)["terminationGracePeriodSeconds"] == 120 + 3670


def test_migration_job_depends_on_no_release_resource():
    own = get_pod_spec(render_chart()["Job", "warmloop-migrate"])
    named = render_chart("--set", "serviceAccount.existingName=agents")

    assert "serviceAccountName" not in own
    assert get_pod_spec(named["Job", "warmloop-migrate"])["serviceAccountName"] == "agents"
    assert not {kind for kind, _ in named} & {"ServiceAccount", "Secret", "ConfigMap"}


def test_selectors_match_only_their_pods_and_service_links_are_disabled():
    manifests = render_chart(*ALL_OPTIONS)
    workloads = {name: m for (kind, name), m in manifests.items() if kind in ("Deployment", "Job")}

    def list_selected_workloads(labels):
        return [
            name
            for name, workload in workloads.items()
            if labels.items() <= workload["spec"]["template"]["metadata"]["labels"].items()
        ]

    assert list_selected_workloads(manifests["Service", "warmloop-api"]["spec"]["selector"]) == [
        "warmloop-api"
    ]
    for name in ("warmloop-api", "warmloop-worker"):
        budget = manifests["PodDisruptionBudget", name]
        assert list_selected_workloads(budget["spec"]["selector"]["matchLabels"]) == [name]
    assert [get_pod_spec(workload)["enableServiceLinks"] for workload in workloads.values()] == [
        False
    ] * 3


def test_ingress_disables_buffering_and_sets_the_public_url():
    manifests = render_chart(*ALL_OPTIONS, "--set", "publicUrl=")
    (worker,) = get_pod_spec(manifests["Deployment", "warmloop-worker"])["containers"]

    annotations = manifests["Ingress", "warmloop-api"]["metadata"]["annotations"]
    assert annotations["nginx.ingress.kubernetes.io/proxy-buffering"] == "off"
    assert {"name": "WARMLOOP_PUBLIC_URL", "value": "https://agents.example.com"} in worker["env"]


@pytest.mark.slow
def test_pods_serve_requests_hand_off_runs_and_fire_an_alert(make_stack, tmp_path):
    manifests = render_chart(*ALL_OPTIONS)
    keys = {
        f"WARMLOOP_{name}_KEY": secrets.token_hex(24) for name in ("ADMIN", "SECRET", "METRICS")
    }
    stack = make_stack(apis=0, workers=0, admin_key=keys["WARMLOOP_ADMIN_KEY"])
    drop_schema(stack.database_url)
    secret_data = {
        "keys": keys,
        "postgres-app": {"uri": stack.database_url},
        "valkey": {"url": stack.valkey.url},
    }
    job = manifests["Job", "warmloop-migrate"]
    api, worker = (manifests["Deployment", f"warmloop-{name}"] for name in ("api", "worker"))

    with Containers(tmp_path) as containers:
        containers.run("migrate", get_command(job), build_environment(job, secret_data))
        stack.apis += [start_pod(containers, api, secret_data, number) for number in range(2)]
        workers = [start_pod(containers, worker, secret_data, number) for number in range(2)]
        prometheus = start_prometheus(containers, manifests, secret_data, [*stack.apis, *workers])
        for service in (*stack.apis, *workers, prometheus):
            service.wait_ready()

        capped = stack.create_tenant_env()
        capped.model.script(Fault.spend_cap())
        assert capped.api.run(capped.agent).error.code == "provider_spend_limit"
        wait_until(lambda: query_prometheus(prometheus, "sum(up) == 4"))
        (alert,) = wait_until(lambda: query_prometheus(prometheus, 'ALERTS{alertstate="firing"}'))
        assert alert["alertname"] == "WarmloopSpendCapReached"
        assert alert["account"] == capped.account.id
        assert query_prometheus(prometheus, "count(warmloop_worker_slots == 250) == 2")
        assert query_prometheus(prometheus, "count(warmloop_worker_slots_in_use) == 2")

        grace_periods = {
            f"{name}_grace": get_pod_spec(workload)["terminationGracePeriodSeconds"]
            for name, workload in {"api": api, "worker": worker}.items()
        }
        assert_graceful_handoff(stack.create_tenant_env(), stack.apis, workers, **grace_periods)

        rules = (CHART / "files" / "alerts.yaml").read_text()
        metric_names = set(re.findall(r"\bwarmloop_\w+(?=\{)", rules))
        wait_until(
            lambda: all(
                query_prometheus(prometheus, f"last_over_time({n}[5m])") for n in metric_names
            )
        )


def get_command(workload):
    return ["warmloop", *get_pod_spec(workload)["containers"][0]["args"]]


def start_pod(containers, workload, secret_data, number):
    (container,) = get_pod_spec(workload)["containers"]
    (port,) = container["ports"]

    def probe_succeeds(probe, local_port):
        assert probe["port"] == port["name"]
        return (
            is_listening(local_port)
            and http_get(f"http://{HOST}:{local_port}{probe['path']}").is_success
        )

    return containers.start(
        f"{container['name']}-{number}",
        get_command(workload),
        build_environment(workload, secret_data),
        port=port["containerPort"],
        ready=lambda local_port: all(
            probe_succeeds(container[probe]["httpGet"], local_port) for probe in PROBES
        ),
    )


def start_prometheus(containers, manifests, secret_data, targets):
    """Start Prometheus with the config that its operator derives from the chart's resources."""
    (endpoint,) = manifests["PodMonitor", "warmloop"]["spec"]["podMetricsEndpoints"]
    key = endpoint["authorization"]["credentials"]
    rules, config = containers.directory / "rules.yaml", containers.directory / "prometheus.yaml"
    job = {
        "job_name": "default/warmloop",
        "metrics_path": endpoint["path"],
        "authorization": {"credentials": secret_data[key["name"]][key["key"]]},
        "static_configs": [{"targets": [t.url.removeprefix("http://") for t in targets]}],
    }
    every_second = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    rules.write_text(yaml.dump(manifests["PrometheusRule", "warmloop"]["spec"]))
    config.write_text(
        yaml.dump({"global": every_second, "rule_files": [str(rules)], "scrape_configs": [job]})
    )
    flags = [f"--config.file={config}", f"--storage.tsdb.path={containers.directory / 'series'}"]
    return containers.start(
        "prometheus",
        [str(install_binary("prometheus")), *flags, "--web.listen-address", "0.0.0.0:9090"],
        {},
        port=9090,
        ready=lambda local_port: (
            is_listening(local_port) and http_get(f"http://{HOST}:{local_port}/-/ready").is_success
        ),
    )


def query_prometheus(prometheus, expression):
    """Return the labels of each series that the expression gives."""
    response = http_get(f"{prometheus.url}/api/v1/query", query=expression).json()
    return [series["metric"] for series in response["data"]["result"]]


def http_get(url, **params):
    return httpx2.get(url, params=params, trust_env=False, timeout=10)
