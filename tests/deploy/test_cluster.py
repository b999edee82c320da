"""Validates the Helm chart against a real kube-apiserver. It has no nodes, so no pod runs."""

import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from app.cli.dev.binaries import get_binary_path as datastore_binary
from app.cli.dev.ports import HOST, find_free_port
from app.cli.dev.process import Process
from tests.deploy.chart import ALL_OPTIONS, CHART, render_chart, run_helm
from tests.deploy.commands import CommandError, install_binary, run_command
from tests.harness import generate_unique_id, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]


class Cluster:
    def __init__(self, directory):
        self.directory = directory
        self.kubeconfig = directory / "kubeconfig"

    def kubectl(self, *arguments, manifests=()):
        flags = ["--kubeconfig", self.kubeconfig, "--warnings-as-errors"]
        return run_command(
            install_binary("kubectl"),
            *flags,
            *arguments,
            input=yaml.dump_all(manifests),
            env={"HOME": str(self.directory)},
        )

    def try_kubectl(self, *arguments):
        try:
            return self.kubectl(*arguments)
        except CommandError:
            return None


def build_stub_crd(kind):
    """Return a CRD that accepts any spec, as the Prometheus Operator's CRDs are unavailable."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    cluster = Cluster(directory)
    client_url, peer_url = (f"http://{HOST}:{find_free_port()}" for _ in range(2))
    port = find_free_port()
    token = secrets.token_hex(24)
    key = directory / "accounts.key"
    run_command(datastore_binary("openssl"), "genrsa", "-out", key)
    (directory / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    server = {"server": f"https://{HOST}:{port}", "certificate-authority": "apiserver.crt"}
    config = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    cluster.kubeconfig.write_text(yaml.dump(config))
    flags = {
        "etcd": {
            "data-dir": directory / "etcd",
            "listen-client-urls": client_url,
            "advertise-client-urls": client_url,
            "listen-peer-urls": peer_url,
        },
        "kube-apiserver": {
            "etcd-servers": client_url,
            "bind-address": HOST,
            "advertise-address": HOST,
            "endpoint-reconciler-type": "none",
            "secure-port": port,
            "cert-dir": directory,
            "token-auth-file": directory / "tokens.csv",
            "authorization-mode": "RBAC",
            "service-cluster-ip-range": "10.96.0.0/24",
            "service-account-issuer": server["server"],
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
        },
    }
    etcd, apiserver = (
        Process(
            name,
            [install_binary(name), *(f"--{flag}={value}" for flag, value in values.items())],
            log=directory / f"{name}.log",
            env={},
        )
        for name, values in flags.items()
    )
    try:
        etcd.start()
        apiserver.start()
        apiserver.wait_until(lambda: cluster.try_kubectl("get", "--raw", "/readyz"))
        kinds = map(build_stub_crd, ["PodMonitor", "PrometheusRule"])
        cluster.kubectl("apply", "-f", "-", manifests=kinds)
        wait_until(lambda: cluster.try_kubectl("get", "podmonitors,prometheusrules", "-o", "json"))
        yield cluster
    finally:
        apiserver.kill()
        etcd.kill()


@pytest.fixture
def namespace(cluster):
    name = generate_unique_id("restricted")
    cluster.kubectl("create", "namespace", name)
    cluster.kubectl("label", "namespace", name, "pod-security.kubernetes.io/enforce=restricted")
    cluster.kubectl("-n", name, "create", "serviceaccount", "default")  # Normally automatic.
    return name


def admit_pod(cluster, namespace, template):
    """Dry-run a pod: Pod Security and service accounts are enforced on pods, not on templates."""
    metadata = template["metadata"] | {"name": "trial"}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
    return cluster.kubectl("-n", namespace, "apply", "--dry-run=server", "-f", "-", manifests=[pod])


@pytest.mark.parametrize(
    ("release", "flags"),
    [("warmloop", ()), ("warmloop", ALL_OPTIONS), ("n" * 53, ALL_OPTIONS)],
    ids=["defaults", "all options", "longest name"],
)
def test_every_manifest_and_every_pod_is_admitted(cluster, namespace, release, flags):
    manifests = render_chart("-n", namespace, *flags, release=release).values()
    apply = ("-n", namespace, "apply", "-f", "-")

    output = cluster.kubectl(*apply, "--dry-run=server", manifests=manifests)

    assert output.count("created (server dry run)") == len(manifests)
    cluster.kubectl(*apply, manifests=[m for m in manifests if m["kind"] == "ServiceAccount"])
    pods = [m["spec"]["template"] for m in manifests if m["kind"] in ("Deployment", "Job")]
    outputs = [admit_pod(cluster, namespace, pod) for pod in pods]
    assert outputs == ["pod/trial created (server dry run)\n"] * 3


def test_namespace_rejects_a_pod_that_may_run_as_root(cluster, namespace):
    job = render_chart("--set", "podSecurityContext.runAsNonRoot=false")["Job", "warmloop-migrate"]

    with pytest.raises(CommandError, match='violates PodSecurity "restricted'):
        admit_pod(cluster, namespace, job["spec"]["template"])


def test_an_install_and_an_upgrade_each_wait_for_the_migration(cluster, namespace):
    def get_resources(*arguments):
        return yaml.safe_load(cluster.kubectl("-n", namespace, "get", *arguments, "-o", "yaml"))

    def list_images():
        pods = [item["spec"]["template"]["spec"] for item in get_resources("deployments")["items"]]
        return [pod["containers"][0]["image"] for pod in pods]

    def install_release(tag):
        """Deploy `tag`, acting as the job controller. Return the images used during migration."""
        command = ["upgrade", "--install", "warmloop", CHART, "--set", f"image.tag={tag}"]
        flags = ["-n", namespace, "--timeout", "60s"]
        with ThreadPoolExecutor() as threads:
            future = threads.submit(run_helm, *command, *flags, kubeconfig=cluster.kubeconfig)
            (job,) = wait_until(lambda: get_resources("jobs")["items"])
            admit_pod(cluster, namespace, job["spec"]["template"])
            images_during_migration = list_images()
            now = job["metadata"]["creationTimestamp"]
            conditions = [
                {"type": condition, "status": "True"}
                for condition in ("SuccessCriteriaMet", "Complete")
            ]
            status = {
                "startTime": now,
                "completionTime": now,
                "succeeded": 1,
                "conditions": conditions,
            }
            patch = ["--subresource=status", "--type=merge", "-p", yaml.dump({"status": status})]
            cluster.kubectl("-n", namespace, "patch", "job", "warmloop-migrate", *patch)
            future.result()
        return images_during_migration

    assert install_release("old") == []
    assert install_release("new") == ["warmloop:old"] * 2
    assert list_images() == ["warmloop:new"] * 2
