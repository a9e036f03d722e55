"""The cases that make up each imported model.

From this format on, cases, Plans and winners may also have ranges, which an older release cannot read.
"""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "tuner_models",
        sa.Column("id", sa.String(32), nullable=False),
        sa.Column("content", sa.JSON(none_as_null=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_tuner_models")),
    )
    op.create_table(
        "tuner_model_names",
        sa.Column("id", sa.String(32), nullable=False),
        sa.Column("model_id", sa.String(32), sa.ForeignKey("tuner_models.id"), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_tuner_model_names")),
    )
