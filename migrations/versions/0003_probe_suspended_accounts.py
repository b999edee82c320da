"""Add the state of each account's circuit breaker."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("accounts", sa.Column("set_aside_message", sa.String()))
    op.add_column("accounts", sa.Column("probe_model", sa.String()))
    op.add_column("accounts", sa.Column("probe_at", sa.DateTime(timezone=True)))
    op.add_column(
        "accounts", sa.Column("probe_count", sa.Integer(), server_default="0", nullable=False)
    )
