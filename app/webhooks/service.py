import base64
import secrets
from typing import Any

from sqlmodel import col, func, select, update
from sqlmodel.ext.asyncio.session import AsyncSession

from app.core.cipher import Cipher
from app.core.db import get_row_or_404
from app.core.errors import UnprocessableContent
from app.webhooks.models import Delivery, Webhook
from app.webhooks.schemas import SavedWebhook, WebhookPut

_MAX_WEBHOOKS_PER_TENANT = 10  # A run's last commit writes one delivery per webhook.


async def get_webhook(db: AsyncSession, tenant_id: str, id: str) -> Webhook:
    return await get_row_or_404(db, Webhook, "webhook", tenant_id=tenant_id, id=id)


async def put_webhook(
    db: AsyncSession, cipher: Cipher, tenant_id: str, id: str, body: WebhookPut
) -> SavedWebhook:
    """Create or update a webhook. The result includes `secret` only if it was created."""
    key: dict[str, Any] = {"tenant_id": tenant_id, "id": id}
    if webhook := await db.get(Webhook, key):
        webhook.sqlmodel_update(body.model_dump(exclude_unset=True))
        return SavedWebhook.model_validate(webhook)
    count_query = select(func.count()).where(Webhook.tenant_id == tenant_id)
    if (await db.exec(count_query)).one() >= _MAX_WEBHOOKS_PER_TENANT:
        message = f"A tenant can have {_MAX_WEBHOOKS_PER_TENANT} webhooks. Delete one first."
        raise UnprocessableContent("invalid_request", message)
    secret = f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
    webhook = Webhook(**body.model_dump() | key, encrypted_secret=cipher.encrypt(secret))
    db.add(webhook)
    await db.flush()
    return SavedWebhook.model_validate(webhook).model_copy(update={"secret": secret})


async def retry_deliveries(db: AsyncSession, tenant_id: str, webhook_id: str) -> None:
    """Make every failed delivery of `webhook_id` due now."""
    await get_webhook(db, tenant_id, webhook_id)
    statement = update(Delivery).filter_by(tenant_id=tenant_id, webhook_id=webhook_id)
    await db.exec(statement.where(col(Delivery.attempts) > 0).values(next_attempt_at=func.now()))
