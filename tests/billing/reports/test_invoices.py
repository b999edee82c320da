"""Reports over a ledger with weeks of history, most of it rolled up."""

import csv
import io
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.billing.reports.aggregates import SPENDING
from app.billing.reports.rollups import floor_to_block, split_into_blocks
from bench.ledger import fill_ledger
from tests.harness import Stack
from tests.harness.api import ApiError

GROUP_KEYS = {
    "tenant": lambda call: call.tenant_id,
    "user": lambda call: call.user_id or "(none)",
    "model": lambda call: call.model,
    "agent": lambda call: call.agent,
    "version": lambda call: f"{call.agent}@{call.agent_version}",
    "key": lambda call: call.key_id,
    "account": lambda call: call.account_id,
    "purpose": lambda call: call.purpose,
}


@pytest.fixture(scope="module")
def stack(databases):
    with Stack(databases=databases, workers=0) as stack:
        fill_ledger(stack, calls=3000, days=20, tenants=3, users=4)
        yield stack


@pytest.fixture(scope="module")
def rows(stack):
    return stack.sql("SELECT * FROM calls WHERE agent LIKE 'ledger%%'")


def sum_costs(rows, key, since, until):
    total = Counter()
    for call in rows:
        if since <= call.ended_at < until:
            total[key(call)] += call.cost_usd
    return {name: float(usd) for name, usd in total.items()}


def generate_periods(count):
    rng = random.Random(1)
    now = datetime.now(UTC) - timedelta(minutes=1)
    for _ in range(count):
        yield sorted(now - timedelta(days=rng.uniform(0, 21)) for _ in range(2))
    yield now - timedelta(days=30), now


def get_summary(client, since, until, **params):
    return client.get_usage(**{"from": since.isoformat(), "to": until.isoformat()}, **params)


@pytest.mark.parametrize("grouping", [*GROUP_KEYS, "tenant,model", "user,model", "tenant,user"])
def test_groups_equal_the_sums_of_their_rows(stack, rows, grouping):
    def get_group_key(call):
        return "/".join(GROUP_KEYS[by](call) for by in grouping.split(","))

    for since, until in generate_periods(5):
        report = get_summary(stack.admin, since, until, group_by=grouping)

        assert {group.key: group.cost_usd for group in report.groups} == sum_costs(
            rows, get_group_key, since, until
        )
        assert report.totals.calls == sum(since <= call.ended_at < until for call in rows)


@pytest.mark.parametrize(("interval", "hours"), [("hour", 1), ("day", 24)])
def test_a_time_series_equals_the_sums_of_its_rows(stack, rows, interval, hours):
    for since, until in generate_periods(3):
        groups = get_summary(stack.admin, since, until, interval=interval).groups

        series = {datetime.fromisoformat(group.start): group.cost_usd for group in groups}
        assert series == sum_costs(
            rows, lambda call: floor_to_block(call.ended_at, hours), since, until
        )
        assert list(series) == sorted(series)


@pytest.mark.parametrize("top", [2, 9, 1000])
def test_groups_outside_the_top_n_are_summed_as_other(stack, rows, top):
    def get_group_name(call):
        return f"{call.tenant_id}/{GROUP_KEYS['user'](call)}"

    for since, until in generate_periods(2):
        all_costs = sum_costs(rows, get_group_name, since, until)
        top_groups = {key: key for key in sorted(all_costs, key=all_costs.get, reverse=True)[:top]}

        def get_series_key(call, top_groups=top_groups):
            return top_groups.get(get_group_name(call), "(other)/(other)"), floor_to_block(
                call.ended_at, 24
            )

        report = get_summary(
            stack.admin, since, until, group_by="tenant,user", top=top, interval="day"
        )
        assert {
            (group.key, datetime.fromisoformat(group.start)): group.cost_usd
            for group in report.groups
        } == sum_costs(rows, get_series_key, since, until)


def test_rollups_are_filtered_by_query_and_caller_tenant(stack, rows):
    tenant, model = rows[0].tenant_id, rows[0].model
    stack.admin.put_tenant(tenant)
    client = stack.create_client(stack.admin.create_key(tenant).key)
    *_, (since, until) = generate_periods(0)
    matching_rows = [call for call in rows if (call.tenant_id, call.model) == (tenant, model)]

    for by in ("agent", "user"):
        groups = get_summary(client, since, until, group_by=by, model=model).groups
        assert {g.key: g.cost_usd for g in groups} == sum_costs(
            matching_rows, GROUP_KEYS[by], since, until
        )


def test_the_cache_report_equals_the_sums_of_its_rows(stack, rows):
    assert stack.sql("SELECT 1 FROM cache_rollups WHERE hours = 120")
    for since, until in generate_periods(3):
        period = {"from": since.isoformat(), "to": until.isoformat()}
        report = stack.admin.get("/v1/usage/cache", **period).data

        steps = [c for c in rows if since <= c.ended_at < until and c.purpose == "step"]
        assert {
            (health.agent, health.agent_version, step_stats.step): step_stats.calls
            for health in report
            for step_stats in health.steps
        } == Counter((call.agent, call.agent_version, call.step) for call in steps)
        assert sum(health.shared.tokens for health in report) == 12_000 * len(steps)


def test_three_groupings_are_rejected(stack):
    with pytest.raises(ApiError, match="group_by"):
        stack.admin.get_usage(group_by="tenant,model,agent")


def download_csv(client, report, **params):
    response = client.request("GET", f"/v1/usage/{report}", params={"format": "csv", **params})
    assert response.headers["content-type"].startswith("text/csv")
    return list(csv.DictReader(io.StringIO(response.text, newline="")))


def test_csv_has_every_row_and_exact_costs(stack, rows):
    calls = download_csv(stack.admin, "calls", window="30d", tenant=rows[0].tenant_id)
    (total,) = download_csv(stack.admin, "summary", window="30d", tenant=rows[0].tenant_id)

    expected_costs = {
        call.id: call.cost_usd for call in rows if call.tenant_id == rows[0].tenant_id
    }
    assert {call["id"]: Decimal(call["cost_usd"]) for call in calls} == expected_costs
    assert Decimal(total["cost_usd"]) == sum(expected_costs.values())


def test_csv_keeps_a_users_name_as_text(stack):
    tenant_env = stack.create_tenant_env()
    names = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1"]
    plain = ['a,"b"\nc', "Зоя"]
    for name in names + plain:
        tenant_env.api.run(tenant_env.agent, user=name)

    for report, params in (("calls", {}), ("summary", {"group_by": "user"})):
        cells = {row["user"] for row in download_csv(tenant_env.api, report, **params)}
        assert cells == {f"'{name}" for name in names} | set(plain)


@pytest.mark.parametrize(("report", "params"), [("calls", {}), ("summary", {"group_by": "user"})])
def test_csv_starts_with_a_byte_order_mark_only_on_request(api, agent, report, params):
    api.run(agent, user="Zoë Müller")

    def get_csv(**options):
        query = {"format": "csv", **params, **options}
        return api.request("GET", f"/v1/usage/{report}", params=query).content

    assert get_csv().startswith(b'"')
    assert get_csv(bom=True) == b"\xef\xbb\xbf" + get_csv()
    assert "Zoë Müller".encode() in get_csv()


instants = st.datetimes(datetime(2026, 1, 1), datetime(2026, 3, 1), timezones=st.just(UTC))  # noqa: DTZ001


@settings(derandomize=True, deadline=None)
@given(instants, instants)
def test_blocks_cover_a_period_exactly_once(first, second):
    since, until = sorted([first, second])
    covered_until = since
    for hours, start, end in split_into_blocks(since, until, SPENDING.block_hours):
        assert start == covered_until < end
        assert (
            (start, end) == (floor_to_block(start, hours), floor_to_block(end, hours))
            if hours
            else end - start < timedelta(hours=2)
        )
        covered_until = end
    assert covered_until == until
