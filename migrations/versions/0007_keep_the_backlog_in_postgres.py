"""Add what a worker needs to order, size and report runs that it has not loaded."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

_UNFINISHED = "finished_at IS NULL"


def upgrade() -> None:
    for table, name in (("runs", "input_bytes"), ("sessions", "context_bytes")):
        op.add_column(table, sa.Column(name, sa.Integer(), server_default="0", nullable=False))
    op.add_column(
        "runs", sa.Column("is_continuation", sa.Boolean(), server_default="false", nullable=False)
    )
    op.add_column("runs", sa.Column("queued_since", sa.DateTime(timezone=True)))
    op.add_column("runs", sa.Column("resume_at", sa.DateTime(timezone=True)))
    op.execute(f"""
        UPDATE runs SET is_continuation = started_at IS NOT NULL OR position > 1,
            input_bytes = coalesce(octet_length(input), 0) + coalesce(octet_length(context), 0)
        WHERE {_UNFINISHED}
    """)
    _create_index("unfinished_runs_by_user", ["tenant_id", "user_id"], _UNFINISHED)
    _create_index(
        "runs_with_holds",
        ["tenant_id"],
        f"{_UNFINISHED} AND (worker_id IS NOT NULL OR crashes > 0)",
    )
    _create_index(
        "runs_by_flow",
        ["tenant_id", "agent", "priority", "is_continuation", "wake_at"],
        f"worker_id IS NULL AND {_UNFINISHED}",
    )
    op.drop_index("unfinished_runs_by_tenant")
    op.drop_index("due_runs")


def _create_index(name: str, columns: list[str], where: str) -> None:
    op.create_index(name, "runs", columns, postgresql_where=sa.text(where))
