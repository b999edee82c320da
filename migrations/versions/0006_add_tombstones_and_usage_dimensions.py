"""Add erasure's tombstones, the agent's owner in usage roll-ups, and simulated tenants."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

# From the time that a tenant's own version exists, it takes the place of a shared namesake.
_SET_AGENT_OWNERS = """
UPDATE usage_rollups r SET agent_owner = v.owner FROM agent_versions v
WHERE (v.owner, v.id, v.version) = (r.tenant_id, r.agent, r.agent_version) AND v.owner <> ''
  AND v.created_at < r.starts_at + r.hours * interval '1 hour'
"""


def upgrade() -> None:
    op.create_table(
        "tombstones",
        sa.Column("tenant_id", sa.String(), primary_key=True),
        sa.Column("subject", sa.String(), primary_key=True),
        sa.Column("erased_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("pseudonym_key", sa.String()),
        sa.Column("month", sa.Date()),
        sa.Column("spent_usd", sa.Numeric(), server_default="0", nullable=False),
    )
    op.add_column(
        "usage_rollups", sa.Column("agent_owner", sa.String(), server_default="", nullable=False)
    )
    op.execute(_SET_AGENT_OWNERS)
    op.add_column(
        "tenants", sa.Column("simulated", sa.Boolean(), server_default="false", nullable=False)
    )
    op.create_table(
        "erased_children",
        sa.Column("id", sa.String(), primary_key=True),
        sa.Column(
            "parent_id",
            sa.String(),
            sa.ForeignKey("runs.id", ondelete="CASCADE"),
            nullable=False,
            index=True,
        ),
        sa.Column("usage", sa.JSON(), nullable=False),
        sa.Column("cost_usd", sa.Numeric(), nullable=False),
    )
