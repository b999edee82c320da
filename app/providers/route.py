"""A route is an account and a model. Routes that share rate buckets belong to one pool."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from zlib import crc32

from app.billing.price_table import PriceTable
from app.billing.schemas import Price
from app.providers.accounts.models import Account
from app.providers.bucket_costs import BucketCost, get_bucket_costs

type RouteId = tuple[str, str]


@dataclass(frozen=True)
class Route:
    account: Account
    model: str
    price: Price
    prices: PriceTable
    """The table that contains `price`, used if the response names another model."""
    pool_owner: Account
    """The organization's oldest account, whose configured limits apply to the entire pool."""

    @cached_property
    def id(self) -> RouteId:
        return self.account.id, self.model

    @property
    def rate_group(self) -> str:
        if bedrock := self.account.bedrock:  # Each model and inference profile has its own quota.
            return f"bedrock/{bedrock.get_model_id(self.model)}"
        return self.price.rate_group or self.price.model

    @cached_property
    def pool_key(self) -> str:
        return f"warmloop:pool:{self.pool_owner.id}/{self._endpoint_hash}/{self.rate_group}"

    @cached_property
    def bucket_costs(self) -> tuple[BucketCost, ...]:
        return get_bucket_costs(self.account.buckets, self.price.burndown)

    def build_prefix_key(self, name: str) -> str:
        return f"warmloop:prefix:{self.account.id}/{self._endpoint_hash}/{self.model}/{name}"

    @cached_property
    def _endpoint_hash(self) -> str:
        """Part of Redis keys, so that state from an account's previous endpoint is not reused."""
        return f"{crc32(self.account.base_url.encode()):x}"


def build_routes(
    models: Sequence[str], accounts: Sequence[Account], prices: PriceTable, timestamp: datetime
) -> list[Route]:
    """Return routes ordered by `models`, then by `accounts`. Unpriced models are skipped."""
    owner_by_organization: dict[object, Account] = {}
    owners = []
    for account in accounts:
        organization = account.organization or (account.id,)
        owners.append(
            owner_by_organization.setdefault(
                (account.kind, account.base_url, organization), account
            )
        )
    routes = []
    for model in models:
        for account, owner in zip(accounts, owners, strict=True):
            if account.models is None or model in account.models:
                table = prices.with_premium(account.get_premium(model))
                if price := table.find(model, timestamp):
                    routes.append(Route(account, model, price, table, owner))
    return routes
