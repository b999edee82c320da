"""Add options to issuers and OAuth providers."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column(
        "issuers", sa.Column("audience_claim", sa.String(), server_default="aud", nullable=False)
    )
    op.add_column("issuers", sa.Column("jwks_uri", sa.String(), nullable=True))
    op.add_column(
        "oauth_providers",
        sa.Column("body_format", sa.String(), server_default="form", nullable=False),
    )
    op.add_column(
        "oauth_providers",
        sa.Column("scope_separator", sa.String(), server_default=" ", nullable=False),
    )
