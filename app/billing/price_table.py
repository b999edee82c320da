"""Stores prices, and looks up the effective price of a model at a given time."""

import re
from collections.abc import Iterable
from datetime import datetime
from functools import cache
from pathlib import Path

import yaml
from pydantic_core import to_jsonable_python
from sqlmodel import select
from sqlmodel.ext.asyncio.session import AsyncSession

from app.billing.models import PriceEntry
from app.billing.schemas import Premium, Price, PricePut
from app.core import clock
from app.core.config_cache import depends_on
from app.core.errors import UnprocessableContent

_SNAPSHOT_DATE = re.compile(r"-\d{8}$")


class PriceTable:
    def __init__(self, prices: Iterable[Price]) -> None:
        """If two entries have the same model and date, the later one in `prices` applies."""
        by_date = {(price.model, price.effective_from): price for price in prices}
        self.entries = [by_date[key] for key in sorted(by_date)]
        self._by_premium: dict[Premium, PriceTable] = {}
        self._newest_first: dict[str, list[Price]] = {}
        for price in reversed(self.entries):
            self._newest_first.setdefault(price.model, []).append(price)

    def with_premium(self, premium: Premium | None) -> PriceTable:
        """Return this table with Bedrock's premium for regional or geographic inference applied."""
        if premium is None:
            return self
        if premium not in self._by_premium:
            self._by_premium[premium] = PriceTable(
                price.with_premium(premium) for price in self.entries
            )
        return self._by_premium[premium]

    def find(self, model: str, timestamp: datetime) -> Price | None:
        """Return the price effective at `timestamp`, or None.

        A dated snapshot such as `claude-haiku-4-5-20251001` falls back to its base model's price.
        """
        for name in (model, _SNAPSHOT_DATE.sub("", model)):
            for price in self._newest_first.get(name, ()):
                if price.effective_from <= timestamp:
                    return price
        return None

    def require(self, model: str) -> Price:
        """Return the current price of `model`, or raise `model_not_priced`."""
        if price := self.find(model, clock.now()):
            return price
        raise UnprocessableContent(
            "model_not_priced",
            f"The model '{model}' has no price, so its calls could not be billed. "
            f"Check its id, or have the operator PUT /v1/admin/prices/{model}.",
        )


@cache
def load_builtin_prices() -> list[Price]:
    entries = yaml.safe_load(Path(__file__).with_name("builtin.yaml").read_bytes())
    return [Price.model_validate(entry) for entry in entries]


@depends_on(lambda: ["prices"])
async def load_prices(db: AsyncSession) -> PriceTable:
    added = [Price.model_validate(entry.terms) for entry in await db.exec(select(PriceEntry))]
    return PriceTable([*load_builtin_prices(), *added])


async def save_price(db: AsyncSession, model: str, body: PricePut) -> Price:
    """Store the price of `model`. Fields that `body` omits keep their values as of its date."""
    effective_from = body.effective_from or clock.now()
    current = (await load_prices(db)).find(model, effective_from)
    current_fields = current.model_dump() if current else {}
    new_fields = body.model_dump(exclude_unset=True)
    multipliers = current_fields.get("multipliers", {}) | new_fields.get("multipliers", {})
    overrides = {"model": model, "effective_from": effective_from, "multipliers": multipliers}
    price = Price.model_validate(current_fields | new_fields | overrides)
    terms = to_jsonable_python(price.model_dump())  # Decimals become exact strings.
    await db.merge(PriceEntry(model=model, effective_from=effective_from, terms=terms))
    return price
