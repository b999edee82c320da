"""The routes available to an agent, computed once per configuration revision."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlmodel.ext.asyncio.session import AsyncSession

from app.billing.price_table import PriceTable, load_prices
from app.core import clock
from app.core.config_cache import depends_on
from app.core.errors import RunFailed
from app.providers.accounts.models import Account
from app.providers.accounts.service import load_accounts
from app.providers.route import Route, build_routes


class RouteRequirements(NamedTuple):
    models: tuple[str, ...]
    accounts: tuple[str, ...] | None
    """None means any that is not reserved."""
    server_tools: bool
    includes_suspended: bool = False


class RouteTable:
    def __init__(self, accounts: Sequence[Account], prices: PriceTable) -> None:
        self._accounts = accounts
        self._prices = prices
        self._routes_by_requirements: dict[RouteRequirements, list[Route]] = {}
        # The result also changes over time, when a price takes effect or a spend cap ends.
        times = {price.effective_from for price in prices.entries}
        times |= {account.set_aside_until for account in accounts if account.set_aside_until}
        self._change_times = sorted(times, reverse=True)

    def get_available_routes(self, requirements: RouteRequirements) -> list[Route]:
        """Return a non-empty list of routes, or raise `RunFailed` with the reason."""
        while self._change_times and self._change_times[-1] <= clock.now():
            self._change_times.pop()
            self._routes_by_requirements.clear()
        if requirements not in self._routes_by_requirements:
            self._routes_by_requirements[requirements] = self._find_routes(requirements)
        return self._routes_by_requirements[requirements]

    def _find_routes(self, requirements: RouteRequirements) -> list[Route]:
        routes = build_routes(requirements.models, self._accounts, self._prices, clock.now())
        allowed = [route for route in routes if route.account.is_allowed_by(requirements.accounts)]
        capable = [
            route for route in allowed if not (requirements.server_tools and route.account.aws)
        ]
        active = [route for route in capable if not route.account.set_aside]
        usable = capable if requirements.includes_suspended else active
        if usable:
            return usable
        if allowed and not capable:
            message = "The agent has server tools, which Bedrock lacks, and no other account."
            raise RunFailed("no_account", message)
        raise _build_no_route_error(
            requirements.models, {route.account.set_aside for route in capable}
        )


@depends_on(lambda: ["accounts", "prices"])
async def load_routes(db: AsyncSession) -> RouteTable:
    return RouteTable(await load_accounts(db), await load_prices(db))


def _build_no_route_error(models: Sequence[str], reasons: set[str | None]) -> RunFailed:
    names = " or ".join(models)
    if "spend_limit" in reasons:
        message = f"Every account for {names} has reached its spend limit. Tell the operator."
        return RunFailed("provider_spend_limit", message)
    if reasons:
        message = f"The provider rejects every account for {names}, or its key. Tell the operator."
        return RunFailed("provider_unauthorized", message)
    message = f"No account serves {names}. The operator can PUT /v1/admin/accounts/{{id}}."
    return RunFailed("no_account", message)
