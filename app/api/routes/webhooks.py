from sqlmodel import select

from app.api.dependencies import BackendDep, Paging, SettingsWriter
from app.api.routers import create_router
from app.core.pagination import Page
from app.core.schemas import Slug
from app.webhooks import service
from app.webhooks.models import Delivery, Webhook
from app.webhooks.schemas import DeliveryView, SavedWebhook, WebhookPut, WebhookView

router = create_router("/v1/webhooks", "Webhooks")


@router.put("/{webhook_id}")
async def put_webhook(
    webhook_id: Slug, body: WebhookPut, caller: SettingsWriter, backend: BackendDep
) -> SavedWebhook:
    caller.require_scope("runs:read")  # Webhook events contain run output.
    async with backend.config_cache.edit(f"webhooks:{caller.tenant}") as db:
        return await service.put_webhook(db, backend.cipher, caller.tenant, webhook_id, body)


@router.get("")
async def list_webhooks(
    caller: SettingsWriter, paging: Paging, backend: BackendDep
) -> Page[WebhookView]:
    query = select(Webhook).where(caller.build_tenant_filter(Webhook))
    return await paging.read_page(
        backend.db, query, WebhookView.model_validate, Webhook.tenant_id, Webhook.id
    )


@router.delete("/{webhook_id}", status_code=204)
async def delete_webhook(webhook_id: Slug, caller: SettingsWriter, backend: BackendDep) -> None:
    async with backend.db.transaction() as db:
        await db.delete(await service.get_webhook(db, caller.tenant, webhook_id))


@router.get("/{webhook_id}/deliveries")
async def list_deliveries(
    webhook_id: Slug, caller: SettingsWriter, paging: Paging, backend: BackendDep
) -> Page[DeliveryView]:
    """List the pending and failed deliveries."""
    async with backend.db.transaction() as db:
        await service.get_webhook(db, caller.tenant, webhook_id)
    query = select(Delivery).filter_by(tenant_id=caller.tenant, webhook_id=webhook_id)
    return await paging.read_page(backend.db, query, DeliveryView.model_validate, Delivery.id)


@router.post("/{webhook_id}/retry", status_code=204)
async def retry_deliveries(webhook_id: Slug, caller: SettingsWriter, backend: BackendDep) -> None:
    """Retry every failed delivery now, including those whose retries are exhausted."""
    async with backend.db.transaction() as db:
        await service.retry_deliveries(db, caller.tenant, webhook_id)
