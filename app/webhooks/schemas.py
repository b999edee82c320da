from datetime import datetime

from pydantic import Field

from app.core.schemas import RequestModel, ResponseModel
from app.outbound.address_policy import WebUrl
from app.webhooks.outbox import WEBHOOK_EVENT_TYPES, WebhookEventType


class WebhookPut(RequestModel):
    url: WebUrl = Field(examples=["https://app.example.com/warmloop"])
    events: list[WebhookEventType] = Field(default=list(WEBHOOK_EVENT_TYPES), min_length=1)


class WebhookView(ResponseModel):
    tenant_id: str
    id: str
    url: str
    events: list[str]
    created_at: datetime


class SavedWebhook(WebhookView):
    secret: str | None = None
    """For verifying signatures. It is returned only when the webhook is created."""


class DeliveryView(ResponseModel):
    id: str
    event: str
    run_id: str | None
    attempts: int
    last_error: str | None
    next_attempt_at: datetime | None
    """Null once the retries are exhausted."""
    created_at: datetime
