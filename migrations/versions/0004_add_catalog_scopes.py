"""Add a revision for each scope of the configuration cache."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "catalog_scopes",
        sa.Column("scope", sa.String(), primary_key=True),
        sa.Column("revision", sa.String(), nullable=False),
        sa.Column("transaction_id", sa.BigInteger(), nullable=False, index=True),
    )
