"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "tuner_cases",
        sa.Column("id", sa.String(length=32), nullable=False),
        sa.Column("op", sa.Text(), nullable=False),
        sa.Column("signature", sa.String(length=32), nullable=False),
        sa.Column("content", sa.JSON(none_as_null=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_tuner_cases")),
    )
    op.create_table(
        "tuner_classes",
        sa.Column("id", sa.String(length=32), nullable=False),
        sa.Column("vendor_id", sa.BigInteger(), nullable=False),
        sa.Column("device_id", sa.BigInteger(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("backend", sa.Text(), nullable=False),
        sa.Column("os", sa.Text(), nullable=False),
        sa.Column("software", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_tuner_classes")),
    )
    op.create_table(
        "tuner_plans",
        sa.Column("id", sa.String(length=32), nullable=False),
        sa.Column("content", sa.JSON(none_as_null=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_tuner_plans")),
    )
    op.create_table(
        "tuner_revision",
        sa.Column("number", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_tuner_revision")),
    )
    op.create_table(
        "tuner_shaders",
        sa.Column("id", sa.String(length=32), nullable=False),
        sa.Column("wgsl", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_tuner_shaders")),
    )
    op.create_table(
        "tuner_case_names",
        sa.Column("id", sa.String(length=32), nullable=False),
        sa.Column("case_id", sa.String(length=32), nullable=False),
        sa.Column("op", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("metrics", sa.JSON(none_as_null=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["case_id"],
            ["tuner_cases.id"],
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_tuner_case_names")),
    )
    op.create_index("ix_tuner_case_names_op_tuner_case_names_name", "tuner_case_names", ["op", "name"])

    op.create_table(
        "tuner_environments",
        sa.Column("id", sa.String(length=32), nullable=False),
        sa.Column("class_id", sa.String(length=32), nullable=False),
        sa.Column("driver", sa.Text(), nullable=False),
        sa.Column("wgpu_version", sa.Text(), nullable=False),
        sa.Column("info", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("features", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("limits", sa.JSON(none_as_null=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["class_id"],
            ["tuner_classes.id"],
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_tuner_environments")),
    )
    op.create_table(
        "tuner_studies",
        sa.Column("id", sa.String(length=32), nullable=False),
        sa.Column("case_id", sa.String(length=32), nullable=False),
        sa.Column("class_id", sa.String(length=32), nullable=False),
        sa.ForeignKeyConstraint(
            ["case_id"],
            ["tuner_cases.id"],
        ),
        sa.ForeignKeyConstraint(
            ["class_id"],
            ["tuner_classes.id"],
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_tuner_studies")),
    )
    op.create_index("ix_tuner_studies_case_id", "tuner_studies", ["case_id"])

    op.create_table(
        "tuner_instances",
        sa.Column("id", sa.String(length=32), nullable=False),
        sa.Column("environment_id", sa.String(length=32), nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("card", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["environment_id"],
            ["tuner_environments.id"],
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_tuner_instances")),
    )
    op.create_table(
        "tuner_standings",
        sa.Column("class_id", sa.String(length=32), nullable=False),
        sa.Column("limits", sa.Text(), nullable=False),
        sa.Column("case_id", sa.String(length=32), nullable=False),
        sa.Column("environment_id", sa.String(length=32), nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.Column("trials", sa.Integer(), nullable=False),
        sa.Column("regression", sa.Text(), nullable=True),
        sa.Column("winner", sa.JSON(none_as_null=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["case_id"],
            ["tuner_cases.id"],
        ),
        sa.ForeignKeyConstraint(
            ["class_id"],
            ["tuner_classes.id"],
        ),
        sa.ForeignKeyConstraint(
            ["environment_id"],
            ["tuner_environments.id"],
        ),
        sa.PrimaryKeyConstraint("class_id", "limits", "case_id", name=op.f("pk_tuner_standings")),
    )
    op.create_index("ix_tuner_standings_case_id", "tuner_standings", ["case_id"])

    op.create_table(
        "tuner_trials",
        sa.Column("id", sa.String(length=32), nullable=False),
        sa.Column("study_id", sa.String(length=32), nullable=False),
        sa.Column("config", sa.JSON(none_as_null=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["study_id"],
            ["tuner_studies.id"],
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_tuner_trials")),
    )
    op.create_index("ix_tuner_trials_study_id", "tuner_trials", ["study_id"])

    op.create_table(
        "tuner_runs",
        sa.Column("id", sa.String(length=32), nullable=False),
        sa.Column("instance_id", sa.String(length=32), nullable=False),
        sa.Column("command", sa.Text(), nullable=False),
        sa.Column("tuner_version", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(
            ["instance_id"],
            ["tuner_instances.id"],
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_tuner_runs")),
    )
    op.create_index("ix_tuner_runs_instance_id_tuner_runs_at", "tuner_runs", ["instance_id", "at"])

    op.create_table(
        "tuner_events",
        sa.Column("id", sa.String(length=32), nullable=False),
        sa.Column("study_id", sa.String(length=32), nullable=False),
        sa.Column("instance_id", sa.String(length=32), nullable=False),
        sa.Column("run_id", sa.String(length=32), nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("limits", sa.Text(), nullable=False),
        sa.Column("trial_id", sa.String(length=32), nullable=True),
        sa.Column("plan_id", sa.String(length=32), nullable=True),
        sa.Column("winner", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("canary_us", sa.Double(), nullable=True),
        sa.Column("note", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["instance_id"],
            ["tuner_instances.id"],
        ),
        sa.ForeignKeyConstraint(
            ["plan_id"],
            ["tuner_plans.id"],
        ),
        sa.ForeignKeyConstraint(
            ["run_id"],
            ["tuner_runs.id"],
        ),
        sa.ForeignKeyConstraint(
            ["study_id"],
            ["tuner_studies.id"],
        ),
        sa.ForeignKeyConstraint(
            ["trial_id"],
            ["tuner_trials.id"],
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_tuner_events")),
    )
    op.create_index("ix_tuner_events_instance_id_tuner_events_at", "tuner_events", ["instance_id", "at"])
    op.create_index("ix_tuner_events_study_id", "tuner_events", ["study_id"])

    op.create_table(
        "tuner_measurements",
        sa.Column("id", sa.String(length=32), nullable=False),
        sa.Column("trial_id", sa.String(length=32), nullable=False),
        sa.Column("plan_id", sa.String(length=32), nullable=False),
        sa.Column("environment_id", sa.String(length=32), nullable=False),
        sa.Column("run_id", sa.String(length=32), nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.Column("protocol", sa.Text(), nullable=False),
        sa.Column("stage", sa.Text(), nullable=False),
        sa.Column("time_us", sa.Double(), nullable=False),
        sa.Column("low_us", sa.Double(), nullable=False),
        sa.Column("high_us", sa.Double(), nullable=False),
        sa.Column("sample_count", sa.Integer(), nullable=False),
        sa.Column("discarded", sa.Integer(), nullable=False),
        sa.Column("repeats", sa.Integer(), nullable=False),
        sa.Column("settled", sa.Boolean(), nullable=False),
        sa.Column("samples_us", sa.JSON(none_as_null=True), nullable=True),
        sa.ForeignKeyConstraint(
            ["environment_id"],
            ["tuner_environments.id"],
        ),
        sa.ForeignKeyConstraint(
            ["plan_id"],
            ["tuner_plans.id"],
        ),
        sa.ForeignKeyConstraint(
            ["run_id"],
            ["tuner_runs.id"],
        ),
        sa.ForeignKeyConstraint(
            ["trial_id"],
            ["tuner_trials.id"],
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_tuner_measurements")),
    )
    op.create_index("ix_tuner_measurements_trial_id", "tuner_measurements", ["trial_id"])

    op.create_table(
        "tuner_verdicts",
        sa.Column("id", sa.String(length=32), nullable=False),
        sa.Column("trial_id", sa.String(length=32), nullable=False),
        sa.Column("plan_id", sa.String(length=32), nullable=False),
        sa.Column("environment_id", sa.String(length=32), nullable=False),
        sa.Column("run_id", sa.String(length=32), nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.Column("check_id", sa.String(length=32), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("depth", sa.Text(), nullable=False),
        sa.Column("max_abs_error", sa.Double(), nullable=True),
        sa.Column("tolerance", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("detail", sa.JSON(none_as_null=True), nullable=True),
        sa.ForeignKeyConstraint(
            ["environment_id"],
            ["tuner_environments.id"],
        ),
        sa.ForeignKeyConstraint(
            ["plan_id"],
            ["tuner_plans.id"],
        ),
        sa.ForeignKeyConstraint(
            ["run_id"],
            ["tuner_runs.id"],
        ),
        sa.ForeignKeyConstraint(
            ["trial_id"],
            ["tuner_trials.id"],
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_tuner_verdicts")),
    )
    op.create_index("ix_tuner_verdicts_trial_id", "tuner_verdicts", ["trial_id"])
    op.execute("INSERT INTO tuner_revision (number) VALUES (0)")
