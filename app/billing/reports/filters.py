"""The filter that selects the calls in a usage report."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement
from sqlmodel import col, select

from app.auth.caller import Caller
from app.tenants.models import Tenant


@dataclass(frozen=True)
class UsageFilter:
    caller: Caller
    since: datetime
    requested_until: datetime
    until: datetime
    column_values: dict[str, object]
    includes_simulated: bool

    @property
    def spans_tenants(self) -> bool:
        return self.caller.is_operator and "tenant_id" not in self.column_values

    def build_conditions(self, table: Any) -> list[ColumnElement[bool]]:
        """Return all conditions except the time range."""
        equality_conditions = (
            getattr(table, column) == value for column, value in self.column_values.items()
        )
        conditions = [self.caller.build_row_filter(table), *equality_conditions]
        if self.spans_tenants and not self.includes_simulated:
            conditions.append(
                table.tenant_id.not_in(select(Tenant.id).where(col(Tenant.simulated)))
            )
        return conditions

    def build_call_conditions(self, table: Any) -> list[ColumnElement[bool]]:
        return [
            *self.build_conditions(table),
            table.ended_at >= self.since,
            table.ended_at < self.until,
        ]
