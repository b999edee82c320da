"""`Caller.can_read_run` (Python) and `Caller.build_row_filter` (SQL) select the same runs."""

import itertools

import pytest
from sqlalchemy import Column, Integer, MetaData, String, Table, create_engine, select

from app.auth.caller import Caller
from app.core.errors import Forbidden

TENANT_IDS = ("acme", "globex")
USER_IDS = (None, "ada", "bob")
AGENT_SETS = (None, frozenset(), frozenset({"support"}), frozenset({"support", "orders"}))

RUNS_TABLE = Table(
    "runs",
    MetaData(),
    *(Column(name, String) for name in ("id", "tenant_id", "user_id", "agent", "parent_id")),
    Column("depth", Integer),
)
RUNS = [
    {
        "id": f"run_{index}",
        "tenant_id": tenant_id,
        "user_id": user_id,
        "agent": agent,
        "parent_id": "run_parent" if depth else None,
        "depth": depth,
    }
    for index, (tenant_id, user_id, agent, depth) in enumerate(
        itertools.product(TENANT_IDS, USER_IDS, ("support", "orders", "billing"), range(3))
    )
]


@pytest.fixture
def connection():
    """An in-memory database with `RUNS`. The filter uses only standard SQL."""
    engine = create_engine("sqlite://")
    with engine.connect() as connection:
        RUNS_TABLE.create(connection)
        connection.execute(RUNS_TABLE.insert(), RUNS)
        yield connection
    engine.dispose()


def generate_callers():
    """Yield every combination of the fields that restrict access, except `run_id`."""
    yield Caller.for_operator()
    for tenant_id, user_id, agents, sees_details in itertools.product(
        TENANT_IDS, USER_IDS, AGENT_SETS, (True, False)
    ):
        restrictions = {"user_id": user_id, "agents": agents, "sees_details": sees_details}
        yield Caller.for_tenant(tenant_id).model_copy(update=restrictions)


def test_the_sql_filter_selects_the_runs_that_the_python_check_allows(connection):
    for caller in generate_callers():
        query = select(RUNS_TABLE.c.id).where(caller.build_row_filter(RUNS_TABLE.c))

        expected_ids = {run["id"] for run in RUNS if caller.can_read_run(run)}
        assert set(connection.scalars(query)) == expected_ids, caller


def test_a_run_token_reads_one_run_and_has_no_sql_filter():
    caller = Caller.for_tenant("acme").model_copy(update={"run_id": "run_1"})

    assert [run["id"] for run in RUNS if caller.can_read_run(run)] == ["run_1"]
    with pytest.raises(Forbidden, match="its own run"):
        caller.build_row_filter(RUNS_TABLE.c)
