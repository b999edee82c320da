"""Add user prefixes, and options to accounts, keys, issuers and OAuth providers."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for table, name, default in [
        ("accounts", "is_organization_learned", "false"),
        ("keys", "is_rotated", "false"),
        ("issuers", "require_email_verified", "true"),
        ("oauth_providers", "verify_browser", "false"),
    ]:
        op.add_column(table, sa.Column(name, sa.Boolean(), server_default=default, nullable=False))
    op.add_column("keys", sa.Column("original_expires_at", sa.DateTime(timezone=True)))
    op.create_table(
        "user_prefixes",
        sa.Column("tenant_id", sa.String(), sa.ForeignKey("tenants.id"), primary_key=True),
        sa.Column("issuer", sa.String(), primary_key=True),
        sa.Column("prefix", sa.String(), nullable=False),
    )
    # Existing users keep their ids.
    op.execute("INSERT INTO user_prefixes SELECT DISTINCT tenant_id, issuer, '' FROM issuers")
    # The provider's organization ids are UUIDs.
    op.execute(
        "UPDATE accounts SET is_organization_learned = true WHERE organization ~ '^[0-9a-f-]{36}$'"
    )
