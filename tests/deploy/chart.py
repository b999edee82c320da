"""Renders the Helm chart and inspects its manifests."""

import tempfile
from pathlib import Path

import yaml

from tests.deploy.commands import install_binary, run_command
from tests.deploy.containers import ROOT

CHART = ROOT / "helm"
ALL_OPTIONS = ("--values", Path(__file__).with_name("all-options.yaml"))


def run_helm(*arguments, kubeconfig=None):
    """Run `helm`. `kubeconfig` defaults to an empty configuration."""
    with tempfile.TemporaryDirectory() as home:
        flags = ["--kubeconfig", kubeconfig or Path(home, "kubeconfig")]
        return run_command(install_binary("helm"), *flags, *arguments, env={"HOME": home})


def render_chart(*flags, release="warmloop"):
    """Return the manifests by kind and name."""
    manifests = filter(None, yaml.safe_load_all(run_helm("template", release, CHART, *flags)))
    return {(manifest["kind"], manifest["metadata"]["name"]): manifest for manifest in manifests}


def get_pod_spec(workload):
    return workload["spec"]["template"]["spec"]


def build_environment(workload, secrets):
    """Return the environment that a kubelet would build for the container from `secrets`."""
    (container,) = get_pod_spec(workload)["containers"]
    env = {}
    for source in container.get("envFrom", []):
        env |= secrets[source["secretRef"]["name"]]
    for variable in container["env"]:
        source = variable.get("valueFrom", {}).get("secretKeyRef")
        value = secrets[source["name"]][source["key"]] if source else variable["value"]
        env[variable["name"]] = value
    return env
