"""Routes are cached between edits, until a price change or the end of a suspension."""

from datetime import timedelta

from app.billing.price_table import PriceTable, load_builtin_prices
from app.core import clock
from app.providers.accounts.models import Account
from app.providers.route_table import RouteRequirements, RouteTable
from tests.harness import MODEL


def test_new_price_and_expired_suspension_take_effect_without_an_edit(monkeypatch):
    soon, later = (clock.now() + timedelta(hours=hours) for hours in (1, 2))
    capped = Account(id="capped", set_aside_reason="spend_limit", set_aside_until=later)
    current_price = PriceTable(load_builtin_prices()).find(MODEL, clock.now())
    prices = PriceTable(
        [current_price, current_price.model_copy(update={"effective_from": soon, "output": 7})]
    )
    table = RouteTable([capped, Account(id="open")], prices)
    requirements = RouteRequirements((MODEL,), None, False)

    def list_routes_at(time):
        monkeypatch.setattr(clock, "now", lambda: time)
        return [
            (route.account.id, route.price.output)
            for route in table.get_available_routes(requirements)
        ]

    assert table.get_available_routes(requirements) is table.get_available_routes(requirements)
    assert list_routes_at(clock.now()) == [("open", 10)]
    assert list_routes_at(soon) == [("open", 7)]
    assert list_routes_at(later) == [("capped", 7), ("open", 7)]
