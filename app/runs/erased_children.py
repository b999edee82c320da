"""The cost of sub-agent runs whose sessions were erased before their parents finished."""

from decimal import Decimal

from pydantic import BaseModel

from app.billing.tokens import Usage
from app.core.db import Database

_SELECT_COST = "SELECT usage, cost_usd FROM erased_children WHERE id = %(id)s"


class ChildCost(BaseModel):
    usage: Usage
    cost_usd: Decimal


async def find_erased_child(db: Database, run_id: str) -> ChildCost | None:
    row = await db.fetch_one(_SELECT_COST, {"id": run_id})
    return ChildCost.model_validate(row) if row else None
