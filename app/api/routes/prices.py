from app.api.dependencies import BackendDep
from app.api.routers import create_admin_router
from app.billing.price_table import load_prices, save_price
from app.billing.schemas import Price, PricePut
from app.core.pagination import Page
from app.core.schemas import ModelId

router = create_admin_router("/prices", "Prices")


@router.get("")
async def list_prices(backend: BackendDep) -> Page[Price]:
    """List the built-in and added prices, ordered by model and date."""
    return Page(data=(await backend.config_cache.get(load_prices)).entries, next_page=None)


@router.put("/{model}")
async def put_price(model: ModelId, body: PricePut, backend: BackendDep) -> Price:
    """Price a new model, or reprice a known one from a date.

    For a known model, omitted optional fields keep their current values.
    """
    async with backend.config_cache.edit("prices") as db:
        return await save_price(db, model, body)
