"""Each study's trials in one row, so that ranking configs over a fleet need not read every verdict."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    # It is derived, and `env.py` fills it.
    op.create_table(
        "tuner_briefs",
        sa.Column("case_id", sa.String(32), sa.ForeignKey("tuner_cases.id"), nullable=False),
        sa.Column("class_id", sa.String(32), sa.ForeignKey("tuner_classes.id"), nullable=False),
        sa.Column("outcomes", sa.Text(), nullable=False),
        sa.Column("configs", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("case_id", "class_id", name=op.f("pk_tuner_briefs")),
    )
