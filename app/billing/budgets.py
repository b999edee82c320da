"""Budget enforcement. The state is in Postgres, so it survives a Redis failure.

Before a call, its run places a hold for the call's maximum cost. A hold is granted while spend plus
the other holds is under the budget, so spend exceeds a budget by at most one call. The statement
that closes a cost record also releases its hold.
"""

from dataclasses import dataclass
from decimal import Decimal

from psycopg.rows import DictRow

from app.core import clock
from app.core.db import Database, Statement
from app.core.errors import RunFailed
from app.tenants.models import Tenant
from app.tenants.tombstones import build_erased_spend_sql

# Matches the runs that can have a hold. An index on `hold_usd` would be updated on every call.
MAY_HAVE_HOLD = "finished_at IS NULL AND (worker_id IS NOT NULL OR crashes > 0)"

_LOCK_TENANT_BUDGET = "SELECT pg_advisory_xact_lock(hashtext('budget'), hashtext(%(tenant)s))"

_SELECT_SPEND_AND_HOLDS = f"""
SELECT coalesce((SELECT cost_usd FROM spend
                 WHERE (tenant_id, user_id, month) = (%(tenant)s, spender, %(month)s)), 0)
       + {build_erased_spend_sql("spender")} AS spent,
       (SELECT coalesce(sum(hold_usd), 0) FROM runs
        WHERE tenant_id = %(tenant)s AND {MAY_HAVE_HOLD} AND spender IN ('', user_id))
       + (SELECT coalesce(sum(cost_usd), 0) FROM calls
          WHERE ended_at IS NULL AND run_id IS NULL
            AND tenant_id = %(tenant)s AND spender IN ('', user_id)) AS held
FROM unnest(%(spenders)s::text[]) WITH ORDINALITY AS s(spender, position) ORDER BY position
"""

_SET_RUN_HOLD = "UPDATE runs SET hold_usd = %(usd)s WHERE id = %(run)s AND lease = %(lease)s"


@dataclass(frozen=True)
class Budget:
    label: str
    spender: str
    usd: Decimal


def list_monthly_budgets(tenant: Tenant, user_id: str | None) -> list[Budget]:
    budgets = []
    if tenant.monthly_budget_usd is not None:
        budgets.append(Budget("tenant's monthly", "", tenant.monthly_budget_usd))
    if tenant.user_monthly_budget_usd is not None and user_id:
        budgets.append(Budget("user's monthly", user_id, tenant.user_monthly_budget_usd))
    return budgets


def build_exceeded_error(label: str, usd: Decimal) -> RunFailed:
    message = f"The {label} budget of ${usd.normalize():f} is exhausted. Raise it to continue."
    return RunFailed("budget_exceeded", message)


def build_run_hold(run_id: str, lease: int, usd: Decimal) -> Statement:
    return _SET_RUN_HOLD, {"run": run_id, "lease": lease, "usd": usd}


async def raise_if_exhausted(db: Database, tenant_id: str, budgets: list[Budget]) -> None:
    _check_budgets(
        budgets, await db.fetch(_SELECT_SPEND_AND_HOLDS, _build_params(tenant_id, budgets))
    )


async def try_hold(db: Database, tenant_id: str, budgets: list[Budget], hold: Statement) -> bool:
    """Execute `hold` if every budget has funds left, and return whether it was executed.

    Return False if only other calls' holds block it. Raise `RunFailed` if a budget is exhausted.
    """
    params = _build_params(tenant_id, budgets)
    async with db.sql_transaction() as connection:
        await connection.execute(_LOCK_TENANT_BUDGET, params)
        cursor = await connection.execute(_SELECT_SPEND_AND_HOLDS, params)
        if not _check_budgets(budgets, await cursor.fetchall()):
            return False
        await connection.execute(*hold)
    return True


def _build_params(tenant_id: str, budgets: list[Budget]) -> dict[str, object]:
    spenders = [budget.spender for budget in budgets]
    return {"tenant": tenant_id, "spenders": spenders, "month": clock.get_current_month()}


def _check_budgets(budgets: list[Budget], rows: list[DictRow]) -> bool:
    """Return whether spend plus holds is under every budget. Raise if spend alone is not."""
    budget_rows = list(zip(budgets, rows, strict=True))
    for budget, row in budget_rows:
        if row["spent"] >= budget.usd:
            raise build_exceeded_error(budget.label, budget.usd)
    return all(row["spent"] + row["held"] < budget.usd for budget, row in budget_rows)
