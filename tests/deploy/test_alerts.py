"""Tests the alert rules on synthetic series. test_chart.py runs them against the real service."""

import pytest
import yaml

from tests.deploy.chart import CHART
from tests.deploy.commands import find_system_binary, run_command

RULES = CHART / "files" / "alerts.yaml"


def build_counter(*segments):
    """Return a counter's per-minute samples from `(minutes, increase_per_minute)` pairs."""
    samples = [0]
    for minutes, increase in segments:
        samples += [samples[-1] + increase * (minute + 1) for minute in range(minutes)]
    return " ".join(map(str, samples))


def build_token_series(step, read, written):
    series = 'warmloop_tokens_total{{model="m",kind="{}",step="{}"}}'
    return {
        series.format("cache_read", step): build_counter(*read),
        series.format("cache_write", step): build_counter(*written),
    }


def build_run_series(code, failed, completed):
    return {
        f'warmloop_runs_finished_total{{status="failed",code="{code}"}}': f"0+{failed}x240",
        'warmloop_runs_finished_total{status="completed"}': f"0+{completed}x240",
    }


def build_suspension_series(reason):
    return {f'warmloop_account_set_aside{{account="a",reason="{reason}"}}': "1x240"}


def build_slot_series(in_use):
    return {"warmloop_slots{}": "100x240", "warmloop_slots_in_use{}": f"{in_use}x240"}


# Each case has four hours of series, reported by two replicas, and the alerts firing at the end.
CASES = {
    "a warm cache": (build_token_series("3-5", [(240, 90_000)], [(240, 10_000)]), []),
    "a hit ratio drop": (
        build_token_series("1", [(215, 90_000), (25, 0)], [(215, 10_000), (25, 100_000)]),
        ["CacheCollapsed"],
    ),
    "a cold start of five minutes": (
        build_token_series("3-5", [(235, 90_000), (5, 0)], [(235, 10_000), (5, 100_000)]),
        [],
    ),
    "low traffic": (
        build_token_series("3-5", [(180, 90_000), (60, 0)], [(180, 10_000), (60, 4000)]),
        [],
    ),
    "a cache that never worked": (
        build_token_series("6-20", [(240, 0)], [(240, 100_000)]),
        ["CacheUnused"],
    ),
    "single calls with nothing to share": (
        build_token_series("1", [(240, 0)], [(240, 100_000)]),
        [],
    ),
    "a spend cap": (build_suspension_series("spend_limit"), ["SpendCapReached"]),
    "a rejected key": (build_suspension_series("unauthorized"), ["AccountSetAside"]),
    "failing runs": (build_run_series("provider_error", 2, 8), ["RunsFailing"]),
    "a few failing runs": (build_run_series("provider_error", 2, 98), []),
    "an exhausted budget": (build_run_series("budget_exceeded", 2, 8), []),
    "a persistent queue": ({'warmloop_queued_calls{pool="p"}': "0x200 7x39"}, ["QuotaShort"]),
    "a burst": ({'warmloop_queued_calls{pool="p"}': "0x230 700x9"}, []),
    "full workers": (build_slot_series(95), ["WorkersFull"]),
    "busy workers": (build_slot_series(80), []),
    "no workers": ({"warmloop_workers{}": "2x235 0x4"}, ["NoWorkers"]),
    "no API": ({"warmloop_workers{}": "2x230 stale"}, ["Down"]),
}


@pytest.mark.parametrize(("series", "expected_alerts"), CASES.values(), ids=CASES)
def test_expected_alerts_fire(tmp_path, series, expected_alerts):
    series = {"warmloop_workers{}": "2x240"} | series
    check = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "4h",
        "exp_samples": [
            {"labels": f'{{alertname="Warmloop{n}"}}', "value": 1} for n in expected_alerts
        ],
    }
    inputs = [
        {"series": name.replace("{", f'{{job="warmloop",instance="{replica}",'), "values": values}
        for replica in ("a", "b")
        for name, values in series.items()
    ]
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}
    (tmp_path / "test.yaml").write_text(yaml.dump({"rule_files": [str(RULES)], "tests": [test]}))

    assert "SUCCESS" in run_command(
        find_system_binary("promtool"), "test", "rules", tmp_path / "test.yaml"
    )
