"""A model call outside any run. It is admitted and billed like any other, but never retried."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from app.billing import budgets, ledger
from app.billing.models import CostRecord, Purpose
from app.caching.request_builder import MessagesRequest
from app.core import clock
from app.core.errors import RunFailed
from app.core.ids import OPERATOR, generate_id
from app.providers.route import RouteId
from app.scheduling.admission import admit_call
from app.scheduling.admission_request import AdmissionRequest, Requester
from app.sessions.models import Session
from app.sessions.transcript import LastCall
from app.tenants.models import Tenant
from workers.provider_call import ProviderCall
from workers.resources import WorkerResources

_BACKOFF_SECONDS = 1


@dataclass(frozen=True)
class StandaloneCall:
    purpose: Purpose
    request: MessagesRequest
    route: RouteId
    billed_tenant: Tenant | None = None
    """None bills the operator."""
    session: Session | None = None
    last_call: LastCall | None = None
    is_probe: bool = False
    """A probe is sent even though its account is suspended."""

    async def send(self, resources: WorkerResources, timeout_seconds: float) -> ProviderCall | None:
        """Send the request once and record its cost.

        Return None if it is not admitted within `timeout_seconds`, if `billed_tenant` has no budget
        left, or if `session` was erased. Raise `RunFailed` if `route` is unavailable, and
        `ProviderError` if the request fails.
        """
        account_id, model = self.route
        tenant = self.billed_tenant
        requester = Requester(tenant.id, tenant.weight) if tenant else Requester(OPERATOR, 1)
        admission_request = AdmissionRequest(requester, self.request, [model], self.last_call)
        router = resources.create_router(self.request.agent, [account_id], None)
        router.includes_suspended = self.is_probe
        try:
            async with asyncio.timeout(timeout_seconds):
                reservation = await admit_call(router, admission_request)
        except TimeoutError:
            return None
        finally:
            router.unregister_load()
        call = ProviderCall(resources, reservation, admission_request, self._build_cost_record())
        is_open = False
        try:
            is_open = await self._open_record(resources, call.record)
        finally:
            if not is_open:
                call.close()
        if not is_open:
            return None
        try:
            await call.send(_BACKOFF_SECONDS)
        finally:
            await resources.backend.db.fetch(*ledger.build_record_statement(call.close()))
        return call

    async def _open_record(self, resources: WorkerResources, record: CostRecord) -> bool:
        """Insert `record`. Return False if a budget is exhausted or the session was erased."""
        db = resources.backend.db
        insert_statement = ledger.build_open_statement(
            record, self.session.pk if self.session else None
        )
        # The open record also serves as the budget hold.
        if self.billed_tenant and (
            monthly_budgets := budgets.list_monthly_budgets(self.billed_tenant, record.user_id)
        ):
            with suppress(RunFailed):
                await budgets.try_hold(db, self.billed_tenant.id, monthly_budgets, insert_statement)
        else:
            await db.fetch(*insert_statement)
        return await ledger.is_recorded(db, record)

    def _build_cost_record(self) -> CostRecord:
        agent, session = self.request.agent, self.session
        return CostRecord(
            id=generate_id("call"),
            tenant_id=self.billed_tenant.id if self.billed_tenant else OPERATOR,
            user_id=session.user_id if session else None,
            key_id=None,
            agent=agent.id,
            agent_version=agent.version,
            agent_owner=agent.owner,
            session_id=session.id if session else None,
            run_id=None,
            step=None,
            purpose=self.purpose,
            account_id=self.route[0],
            model=self.route[1],
            started_at=clock.now(),
        )
