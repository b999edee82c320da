"""The benchmark command, run on Warmloop only. No peer is installed."""

import json
from xml.etree import ElementTree

import pytest

from bench import __main__ as command
from bench.metrics import Metric
from bench.report import format_tables
from bench.results import Result, ResultsFile
from bench.workloads import BENCHMARKS

CPU = "CPU ms a call"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "results.json"


@pytest.fixture
def save_result(path):
    def save_result(system, value=None, *, sitting="2027-01-01", error=None, **sizes):
        metrics = [] if error else [Metric(CPU, value, shares={"agno": 1 / 3})]
        sizes = BENCHMARKS["stream"].sizes | sizes
        ResultsFile(path).save(
            Result("stream", sizes, system, "v", "m", sitting, 1, metrics, error)
        )

    return save_result


@pytest.fixture
def run_bench(path, capsys):
    def run_bench(*arguments):
        status = command.main([*arguments, "--results", str(path)])
        return status, capsys.readouterr().out

    return run_bench


@pytest.mark.slow
def test_a_measurement_is_added_to_the_results(run_bench, save_result, path):
    save_result("agno", 60)

    status, output = run_bench("long:calls=3", "--systems", "warmloop")

    earlier, measured = json.loads(path.read_text())
    token_metric, cpu_metric = measured["figures"]
    assert (status, earlier["system"], measured["system"]) == (0, "agno", "warmloop")
    assert 16_500 < token_metric["limit"] <= token_metric["value"] < 17_500
    assert cpu_metric["value"] > 0
    assert f"|`long:calls=3`|tokens drawn|{token_metric['value']:,.0f}|" in output


@pytest.mark.parametrize(
    ("warmloop_value", "status", "verdict"), [(19, 0, "met"), (21, 1, "**missed**")]
)
def test_target_is_evaluated_against_the_peers_latest_result(
    run_bench, save_result, warmloop_value, status, verdict
):
    save_result("agno", 900)
    save_result("agno", 60)
    save_result("agno", 30, runs=7)
    save_result("warmloop", warmloop_value)

    returned, output = run_bench("--report")

    assert returned == status
    assert f"|{warmloop_value}||60|||at most 20 (1/3 of Agno tuned): {verdict}|" in output


@pytest.mark.slow
def test_every_trial_of_a_large_deployment_works_on_a_small_one(run_bench):
    sizes = "tenants=5,runs=50,messages=6,files=300,repeats=1,shown=500"

    status, output = run_bench(f"wide:{sizes}")

    assert status == 0
    for trial in ("`/v1/sessions` as the tenant", "`/console/runs/ID`", "`warmloop doctor`"):
        assert f"\n|{trial}|" in output


def test_a_peer_measured_at_another_time_is_marked(run_bench, save_result):
    save_result("agno", 60)
    save_result("warmloop", 10, sitting="2027-01-02")

    assert "from another invocation" in run_bench("--report")[1]


def test_target_is_not_evaluated_if_the_peer_failed(run_bench, save_result):
    save_result("agno", error="3 of 100 runs did not complete")
    save_result("warmloop", 10)

    status, output = run_bench("--report")

    assert status == 1
    assert "|10||3 of 100 runs did not complete||||" in output


def test_publishing_fills_the_page_and_draws_the_chart(
    run_bench, save_result, tmp_path, monkeypatch
):
    page = tmp_path / "page.md"
    placeholders = (f"<!-- bench {name} -->stale<!-- /bench -->" for name in format_tables([]))
    page.write_text("\nKept.\n".join(placeholders))
    monkeypatch.setattr(command, "_PAGE", page)
    save_result("agno", 63)
    save_result("warmloop", 17)

    run_bench("--publish")

    assert f"|`stream`|{CPU}|17||63|" in page.read_text()
    assert (page.read_text().count("Kept."), page.read_text().count("stale")) == (4, 0)
    assert {"17", "63"} <= set(ElementTree.parse(page.with_suffix(".svg")).getroot().itertext())
