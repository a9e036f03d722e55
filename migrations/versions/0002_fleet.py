"""Who the fleet's workers are, and how each attempt at a job went."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "tuner_workers",
        sa.Column("id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("instance_id", sa.String(32), sa.ForeignKey("tuner_instances.id"), nullable=False),
        sa.Column("pid", sa.Integer(), nullable=False),
        sa.Column("started_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_tuner_workers")),
    )
    op.create_table(
        "tuner_attempts",
        sa.Column("job_id", sa.BigInteger(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("worker_id", sa.BigInteger(), sa.ForeignKey("tuner_workers.id"), nullable=False),
        sa.Column("started_at", sa.DateTime(), nullable=False),
        sa.Column("outcome", sa.Text()),
        sa.Column("error", sa.Text()),
        sa.Column("regression", sa.Text()),
        sa.Column("reported_by", sa.String(32)),
        sa.PrimaryKeyConstraint("job_id", "number", name=op.f("pk_tuner_attempts")),
    )
