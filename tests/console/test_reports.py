"""Usage, cache health, capacity and the planner."""

import csv
import re

import pytest

from app.console.periods import PERIODS
from app.core import formatting
from app.simulator.client import Limits, filler
from tests.harness import MODEL


@pytest.mark.parametrize("period", PERIODS)
def test_usage_matches_the_api(console, api, agent, period):
    cost = formatting.format_usd(api.run(agent, filler(2000)).cost_usd)

    page = console.get("/console/usage", period=period, by="model")

    assert f"Cost {cost}" in page.text
    assert len(page.find_all("svg", role="img")) == 2
    assert f": {cost}</title>" in page.source  # The chart bar's tooltip.


def test_chart_shows_highest_cost_groups_and_sums_the_rest(console, api, agent):
    runs = [api.start_run(agent, filler(500 * n, seed=n), user=f"user-{n}") for n in range(1, 8)]
    other_cost = sum(api.wait_for(run).cost_usd for run in runs[:2])
    for run in runs:
        api.wait_for(run)

    page = console.get("/console/usage", by="user", period="90d")

    legend = " ".join(f"user-{n}" for n in (7, 6, 5, 4, 3))
    assert f"{legend} (other)" in page.text
    assert f": {formatting.format_usd(other_cost)}</title>" in page.source


def test_usage_row_links_to_filtered_usage_and_csv_export(operator, tenant_env, api, agent):
    api.run(agent, user="ann")
    tenant_env.create_client().run(agent, user="ann")

    all_users_page = operator.get("/console/usage", by="user", agent=agent)
    (row,) = [
        link for link in all_users_page.list_links("/console/usage?") if tenant_env.tenant in link
    ]
    (download,) = operator.get(row).list_links("/console/usage.csv")

    source = operator.get(download).source
    assert source.startswith("\ufeff")
    (line,) = csv.DictReader(source[1:].splitlines())
    assert (line["agent"], line["calls"]) == (agent, "1")


def test_cache_health_shows_miss_causes(console, tenant_env, api):
    assert "No calls" in console.get("/console/cache").text
    agent = tenant_env.put_agent(system=filler(3000), cache_lifetime="5m")
    api.run(agent)
    api.run(agent)

    page = console.get("/console/cache")

    (health,) = api.get("/v1/usage/cache").data
    assert health.verdict in page.text
    assert "First use of a prefix 1" in page.text
    assert f"Read, 1: {formatting.format_percent(health.steps[0].read_share)}" in page.text


def test_cache_health_links_to_a_report_per_version(console, tenant_env, api, agent):
    api.run(agent)
    api.run(tenant_env.put_agent(agent, system="Be brief."))

    pages = map(console.get, console.get("/console/cache").list_links("/console/cache?show="))

    headings = {re.search(rf"{agent} (v\d) \w*", page.text)[1] for page in pages}
    assert headings == {"v1", "v2"}


def test_capacity_shows_buckets_and_workers(operator, tenant_env, api, agent, model):
    model.set_limits(Limits(input_tokens_per_minute=77_000))
    api.run(agent)

    text = operator.get("/console/capacity").text

    assert "of 77,000 a minute" in text.partition(tenant_env.account.id)[2]
    assert re.search(r"Workers .* consuming \d+ of 1,000", text)


def test_planner_estimates_capacity_from_form_input(operator):
    example = operator.get("/console/planner").forms[1].fields
    limits = {"requests": 1000, "input_tokens": 2_000_000, "output_tokens": 400_000}

    page = operator.get(
        "/console/planner", **example | {f"limits.{k}": v for k, v in limits.items()}
    )

    assert re.search(r"On 57 571 Output tokens \d+ \$0.7570 Off 3 32.9 Input tokens", page.text)


def test_planner_estimates_capacity_for_an_agent_with_a_completed_run(operator, tenant_env, api):
    agent = tenant_env.put_agent(system=filler(3000))
    rejected = operator.get("/console/planner", agent=agent)
    assert (rejected.status, rejected.forms[2].fields["agent"]) == (422, [agent])
    assert "completed no run" in rejected.text

    api.run(agent)

    assert (
        f"{MODEL} {tenant_env.account.id} On" in operator.get("/console/planner", agent=agent).text
    )


@pytest.mark.parametrize(
    ("format", "value", "text"),
    [
        (formatting.format_usd, 0, "$0.00"),
        (formatting.format_usd, 0.00004, "<$0.0001"),
        (formatting.format_usd, -1234.5, "\N{MINUS SIGN}$1,234.50"),
        (formatting.format_compact_number, 999_999, "1M"),
        (formatting.format_compact_number, -12_345, "-12.3K"),
        (formatting.format_percent, 0.996, "99%"),
        (formatting.format_duration, 59_990, "1 min 0 s"),
        (formatting.format_duration, 7_260_000, "2 h 1 min"),
    ],
)
def test_formatting_edge_cases(format, value, text):
    assert format(value) == text
