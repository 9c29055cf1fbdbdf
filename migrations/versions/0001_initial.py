"""The initial schema."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.execute("CREATE SEQUENCE started_positions")
    op.create_table(
        "alarms",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("raised_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("cleared_at", sa.DateTime(timezone=True)),
        sa.Column(
            "is_sent",
            sa.Boolean(),
            server_default=sa.text("false"),
            nullable=False,
            comment="Its last change, to the webhook",
        ),
        sa.PrimaryKeyConstraint("id", name="alarms_pkey"),
    )
    op.create_index(
        "one_alarm_in_force",
        "alarms",
        ["kind", "subject"],
        unique=True,
        postgresql_where=sa.text("cleared_at IS NULL"),
    )
    op.create_table(
        "attempts",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column(
            "subject",
            sa.Text(),
            nullable=False,
            comment="The digest of an email address, and what was tried",
        ),
        sa.Column("network", sa.Text(), nullable=False),
        sa.Column("made_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name="attempts_pkey"),
        comment="Log-ins that have not succeeded, and requests for a password link",
    )
    op.create_index("attempts_by_network", "attempts", ["network"])
    op.create_index("attempts_by_subject", "attempts", ["subject"])
    op.create_table(
        "credit_days",
        sa.Column(
            "owner",
            sa.Enum("host", "volunteer", "team", "app", "version", name="credit_owner"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("day", sa.Date(), autoincrement=False, nullable=False),
        sa.Column("total", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("owner", "id", "day", name="credit_days_pkey"),
        comment="For volunteers and teams, on the days that they earned",
    )
    op.create_table(
        "credit_totals",
        sa.Column(
            "owner",
            sa.Enum("host", "volunteer", "team", "app", "version", name="credit_owner"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("total", sa.Double(), nullable=False),
        sa.Column("recent", sa.Double(), nullable=False, comment="Credit a day, as of updated_at"),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column(
            "purged",
            sa.Double(),
            server_default=sa.text("0"),
            nullable=False,
            comment="The part that is no longer in the ledger",
        ),
        sa.PrimaryKeyConstraint("owner", "id", name="credit_totals_pkey"),
        postgresql_with={"fillfactor": 70},
    )
    op.create_table(
        "doomed_blobs",
        sa.Column("sha256", sa.Text(), autoincrement=False, nullable=False),
        sa.Column(
            "tried_at",
            sa.DateTime(timezone=True),
            nullable=True,
            comment="When its removal last began",
        ),
        sa.PrimaryKeyConstraint("sha256", name="doomed_blobs_pkey"),
        comment="Their rows in files are gone, and they may still be in the blob store",
    )
    op.create_table(
        "dropped_jobs",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("batch_id", sa.Integer(), nullable=False),
        sa.Column("job_ids", postgresql.ARRAY(sa.BigInteger()), nullable=False),
        sa.Column("dropped_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name="dropped_jobs_pkey"),
        comment="Cancelled before they started, and counted so. Their rows in jobs still say open",
    )
    op.create_index("dropped_jobs_by_batch", "dropped_jobs", ["batch_id"])
    op.create_table(
        "duty_runs",
        sa.Column("name", sa.Text(), autoincrement=False, nullable=False),
        sa.Column(
            "ran_at", sa.DateTime(timezone=True), comment="The end of the last pass that worked"
        ),
        sa.Column("failed_at", sa.DateTime(timezone=True)),
        sa.Column("error", sa.Text()),
        sa.PrimaryKeyConstraint("name", name="duty_runs_pkey"),
    )
    op.create_table(
        "files",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("md5", sa.Text(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column(
            "content", sa.LargeBinary(), comment="Of a small file. Any other is in the blob store"
        ),
        sa.Column("url", sa.Text(), comment="Of a remote input, which the server never has"),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.PrimaryKeyConstraint("id", name="files_pkey"),
        sa.UniqueConstraint("sha256", name="files_sha256_key"),
    )
    op.create_table(
        "gpu_days",
        sa.Column("day", sa.Date(), autoincrement=False, nullable=False),
        sa.Column("batch_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("label", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("day", "batch_id", "label", name="gpu_days_pkey"),
    )
    op.create_table(
        "invites",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("code", sa.Text(), nullable=False),
        sa.Column("note", sa.Text(), nullable=False),
        sa.Column("uses_left", sa.Integer(), nullable=False),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.PrimaryKeyConstraint("id", name="invites_pkey"),
        sa.UniqueConstraint("code", name="invites_code_key"),
    )
    op.create_table(
        "jobs",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("batch_id", sa.Integer(), nullable=False),
        sa.Column("lane_id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column(
            "state",
            sa.Enum("open", "done", "failed", "cancelled", name="job_state"),
            server_default=sa.text("'open'"),
            nullable=False,
        ),
        sa.Column("command_line", sa.Text(), nullable=False),
        sa.Column(
            "input_ids",
            postgresql.ARRAY(sa.BigInteger()),
            nullable=False,
            comment="Files, in the order of the batch's inputs",
        ),
        sa.Column("flops", sa.Double(), nullable=False),
        sa.Column("memory", sa.Double(), nullable=False),
        sa.Column("disk", sa.Double(), nullable=False),
        sa.Column("deadline", sa.Double(), nullable=False),
        sa.Column(
            "binds_from",
            sa.SmallInteger(),
            server_default=sa.text("0"),
            nullable=False,
            comment="Earlier tasks commit it to nothing",
        ),
        sa.Column("credit", sa.Double(), comment="For an app with fixed credit"),
        sa.Column(
            "run_from",
            sa.SmallInteger(),
            server_default=sa.text("0"),
            nullable=False,
            comment="The first task since it reopened",
        ),
        sa.Column(
            "takes_any_host",
            sa.Boolean(),
            server_default=sa.text("false"),
            nullable=False,
            comment="Reliable or not",
        ),
        sa.Column("accepted_attempt", sa.SmallInteger()),
        sa.Column("failure", sa.Text()),
        sa.Column(
            "end_rank", sa.BigInteger(), comment="1 for the first of its batch to end, and so on"
        ),
        sa.Column("ended_at", sa.DateTime(timezone=True)),
        sa.CheckConstraint(
            "(state = 'done') = (accepted_attempt IS NOT NULL)", name="done_has_result"
        ),
        sa.CheckConstraint("(state = 'open') = (end_rank IS NULL)", name="ended_has_rank"),
        sa.PrimaryKeyConstraint("id", name="jobs_pkey"),
        sa.UniqueConstraint("name", "batch_id", name="jobs_name_batch_id_key"),
    )
    op.create_index("jobs_by_end", "jobs", ["batch_id", "end_rank"])
    op.create_index(
        "jobs_failed",
        "jobs",
        ["batch_id", "end_rank"],
        postgresql_where=sa.text("state = 'failed'"),
    )
    op.create_table(
        "loose_files",
        sa.Column("file_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("file_id", name="loose_files_pkey"),
        comment="Each is deleted when it is due, unless something refers to it by then",
    )
    op.create_index("loose_files_by_time", "loose_files", ["due_at"])
    op.create_table(
        "news",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("body", sa.Text(), nullable=False, comment="Markdown"),
        sa.Column("is_notice", sa.Boolean(), nullable=False, comment="Clients show it too"),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.PrimaryKeyConstraint("id", name="news_pkey"),
    )
    op.create_table(
        "old_names",
        sa.Column("name", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("job_id", sa.BigInteger(), nullable=False),
        sa.Column("attempt", sa.SmallInteger(), nullable=False),
        sa.Column("position", sa.SmallInteger(), comment="Of an output. NULL for the task itself"),
        sa.Column("max_size", sa.BigInteger()),
        sa.PrimaryKeyConstraint("name", name="old_names_pkey"),
        comment="What hosts call imported tasks and their outputs",
    )
    op.create_table(
        "plan_classes",
        sa.Column("name", sa.Text(), autoincrement=False, nullable=False),
        sa.Column(
            "spec",
            sa.Text(),
            nullable=False,
            comment="JSON. It takes the place of a built-in class of that name",
        ),
        sa.PrimaryKeyConstraint("name", name="plan_classes_pkey"),
    )
    op.create_table(
        "project",
        sa.Column("is_the_one", sa.Boolean(), autoincrement=False, nullable=False),
        sa.Column(
            "secret",
            sa.Text(),
            nullable=False,
            comment="Signs upload tickets and download addresses",
        ),
        sa.Column(
            "code_sign_key",
            sa.Text(),
            nullable=False,
            comment="The public half, as clients hold it",
        ),
        sa.Column(
            "retired_keys",
            postgresql.JSONB(),
            server_default=sa.text("'[]'"),
            nullable=False,
            comment="Each, and its signature of the next",
        ),
        sa.Column(
            "scores",
            postgresql.JSONB(),
            server_default=sa.text("'{}'"),
            nullable=False,
            comment="The score weights that an admin has set",
        ),
        sa.Column(
            "cpu_flops_cap",
            sa.Double(),
            comment="From the census: the most that a core is believed",
        ),
        sa.Column(
            "about",
            sa.Text(),
            server_default=sa.text("''"),
            nullable=False,
            comment="The home page's Markdown",
        ),
        sa.Column(
            "terms",
            sa.Text(),
            server_default=sa.text("''"),
            nullable=False,
            comment="Markdown. Empty for the usual ones",
        ),
        sa.Column("terms_changed_at", sa.DateTime(timezone=True)),
        sa.Column(
            "sign_up",
            sa.Text(),
            server_default=sa.text("'open'"),
            nullable=False,
            comment="open, invite or closed",
        ),
        sa.Column(
            "first_attempt",
            sa.SmallInteger(),
            server_default=sa.text("0"),
            nullable=False,
            comment="A restore raises it past lost tasks",
        ),
        sa.Column("maintenance_since", sa.DateTime(timezone=True)),
        sa.Column("maintenance_message", sa.Text(), server_default=sa.text("''"), nullable=False),
        sa.Column("imported_at", sa.DateTime(timezone=True), comment="From BOINC"),
        sa.Column(
            "has_lookalikes",
            sa.Boolean(),
            server_default=sa.text("false"),
            nullable=False,
            comment="Some old_names look like Minga's",
        ),
        sa.CheckConstraint("is_the_one", name="one_project"),
        sa.PrimaryKeyConstraint("is_the_one", name="project_pkey"),
    )
    op.create_table(
        "queue",
        sa.Column("job_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("lane_id", sa.Integer(), nullable=False),
        sa.Column(
            "holder", sa.Integer(), comment="The first of `barred`, or 0; NULL until the job starts"
        ),
        sa.Column("copies", sa.SmallInteger(), nullable=False, comment="Tasks still to send"),
        sa.Column(
            "attempts",
            sa.SmallInteger(),
            server_default=sa.text("0"),
            nullable=False,
            comment="Tasks sent so far",
        ),
        sa.Column(
            "barred",
            postgresql.ARRAY(sa.Integer()),
            server_default=sa.text("'{}'"),
            nullable=False,
            comment="Volunteers; networks are < 0",
        ),
        sa.Column(
            "network",
            sa.Integer(),
            server_default=sa.text("0"),
            nullable=False,
            comment="The first network in `barred`, or 0",
        ),
        sa.Column(
            "hardware",
            sa.Integer(),
            server_default=sa.text("0"),
            nullable=False,
            comment="Of its first task that counts",
        ),
        sa.Column(
            "started_at",
            sa.DateTime(timezone=True),
            comment="When the started job last began to wait",
        ),
        sa.PrimaryKeyConstraint("job_id", name="queue_pkey"),
        comment="Open jobs that need more tasks",
    )
    op.create_index(
        "queue_by_holder",
        "queue",
        ["lane_id", "holder", "network"],
        postgresql_where=sa.text("holder IS NOT NULL"),
    )
    op.create_index(
        "queue_fresh", "queue", ["lane_id", "position"], postgresql_where=sa.text("attempts = 0")
    )
    op.create_index(
        "queue_started", "queue", ["lane_id", "position"], postgresql_where=sa.text("attempts > 0")
    )
    op.create_table(
        "recalls",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False, comment="host, volunteer, version or gpu"),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column(
            "keys", postgresql.ARRAY(sa.Text()), nullable=False, comment="Ids, or a GPU's model"
        ),
        sa.Column(
            "jobs",
            sa.BigInteger(),
            server_default=sa.text("0"),
            nullable=False,
            comment="That were run again",
        ),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.Column("lifted_at", sa.DateTime(timezone=True)),
        sa.PrimaryKeyConstraint("id", name="recalls_pkey"),
    )
    op.create_index(
        "one_recall_in_force",
        "recalls",
        ["kind", "name"],
        unique=True,
        postgresql_where=sa.text("lifted_at IS NULL"),
    )
    op.create_table(
        "reviews",
        sa.Column("job_id", sa.BigInteger(), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("error", sa.Text(), comment="Why the job was set aside"),
        comment="Jobs whose tasks changed. A job may be listed twice, so that adding never waits",
    )
    op.create_index("reviews_by_time", "reviews", ["due_at"])
    op.create_index(
        "reviews_set_aside", "reviews", ["job_id"], postgresql_where=sa.text("error IS NOT NULL")
    )
    op.create_table(
        "routes",
        sa.Column("app_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("label", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("verdict", sa.Text(), comment="cpu or gpu"),
        sa.Column("evidence", sa.Text(), nullable=False, comment="JSON"),
        sa.Column(
            "since",
            sa.DateTime(timezone=True),
            nullable=False,
            comment="It holds while this is the app's versions_changed_at",
        ),
        sa.PrimaryKeyConstraint("app_id", "label", name="routes_pkey"),
        comment="Whether the jobs with a label gain from a GPU",
    )
    op.create_table(
        "samples",
        sa.Column("taken_at", sa.DateTime(timezone=True), autoincrement=False, nullable=False),
        sa.Column("waiting", sa.BigInteger(), nullable=False),
        sa.Column("running", sa.BigInteger(), nullable=False),
        sa.Column("done", sa.BigInteger(), nullable=False),
        sa.Column("failed", sa.BigInteger(), nullable=False),
        sa.Column("hosts", sa.BigInteger(), nullable=False),
        sa.Column("flops", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("taken_at", name="samples_pkey"),
    )
    op.create_table(
        "snapshots",
        sa.Column("name", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("content", sa.Text(), nullable=False, comment="JSON"),
        sa.Column("taken_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("seconds", sa.Double(), nullable=False, comment="That it took"),
        sa.PrimaryKeyConstraint("name", name="snapshots_pkey"),
        comment="Figures that take too long to work out for each page",
    )
    op.create_table(
        "tallies",
        sa.Column("batch_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("version_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("host_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("label", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("volunteer_id", sa.Integer(), nullable=False),
        sa.Column("gpu_model", sa.Text()),
        sa.Column("valid", sa.BigInteger(), nullable=False),
        sa.Column("invalid", sa.BigInteger(), nullable=False),
        sa.Column("errors", sa.BigInteger(), nullable=False),
        sa.Column("outgrown", sa.BigInteger(), nullable=False),
        sa.Column(
            "seconds", sa.Double(), nullable=False, comment="Device-seconds, of all those tasks"
        ),
        sa.Column(
            "elapsed_time",
            sa.Double(),
            nullable=False,
            comment="Of valid tasks, like the next five",
        ),
        sa.Column(
            "core_time",
            sa.Double(),
            nullable=False,
            comment="Elapsed, times the CPUs, if CPU time was reported",
        ),
        sa.Column("cpu_time", sa.Double(), nullable=False),
        sa.Column("flops", sa.Double(), nullable=False, comment="As declared"),
        sa.Column(
            "gpu_measured",
            sa.Double(),
            nullable=False,
            comment="The seconds for which utilisation was measured",
        ),
        sa.Column("gpu_busy", sa.Double(), nullable=False),
        sa.Column("peak_memory", sa.Double()),
        sa.Column("memory_bound", sa.Double()),
        sa.Column("peak_disk", sa.Double()),
        sa.Column("disk_bound", sa.Double()),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("batch_id", "version_id", "host_id", "label", name="tallies_pkey"),
        comment="What has come back. It outlasts the tasks",
        postgresql_with={"fillfactor": 80},
    )
    op.create_index("tallies_by_version", "tallies", ["version_id"])
    op.create_table(
        "teams",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column(
            "name", sa.Text(), nullable=False, comment="Jobs are placed by it, so it never changes"
        ),
        sa.Column("description", sa.Text(), server_default=sa.text("''"), nullable=False),
        sa.Column("url", sa.Text(), server_default=sa.text("''"), nullable=False),
        sa.Column("country", sa.Text(), server_default=sa.text("''"), nullable=False),
        sa.Column("founder_id", sa.Integer()),
        sa.Column(
            "is_open",
            sa.Boolean(),
            server_default=sa.text("false"),
            nullable=False,
            comment="Anyone may join",
        ),
        sa.Column("is_hidden", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.PrimaryKeyConstraint("id", name="teams_pkey"),
        sa.UniqueConstraint("name", name="teams_name_key"),
    )
    op.create_index("teams_by_founder", "teams", ["founder_id"])
    op.create_index("teams_by_name", "teams", [sa.literal_column("lower(name)")], unique=True)
    op.create_table(
        "withdrawals",
        sa.Column("kind", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("cpid", sa.Text(), nullable=False, comment="As it was exported"),
        sa.Column("withdrawn_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("kind", "id", name="withdrawals_pkey"),
        comment="The users and hosts that statistics sites are told to delete",
    )
    op.create_table(
        "deliveries",
        sa.Column("job_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("end_rank", sa.BigInteger(), nullable=False),
        sa.Column(
            "error_bits",
            sa.SmallInteger(),
            nullable=False,
            comment="As BOINC's scripts expect them",
        ),
        sa.Column("app_id", sa.Integer(), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column(
            "tries",
            sa.Integer(),
            server_default=sa.text("0"),
            nullable=False,
            comment="That have failed",
        ),
        sa.Column("error", sa.Text(), comment="Of the last try"),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="deliveries_job_id_fkey"),
        sa.PrimaryKeyConstraint("job_id", name="deliveries_pkey"),
        comment="Ended jobs that their app's function, script or webhook has yet to take",
    )
    op.create_index("deliveries_due", "deliveries", ["app_id", "due_at"])
    op.create_table(
        "file_senders",
        sa.Column("file_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("volunteer_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.ForeignKeyConstraint(
            ["file_id"], ["files.id"], name="file_senders_file_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("file_id", "volunteer_id", name="file_senders_pkey"),
        comment="A submitter may use only files that they have sent, whoever else has",
    )
    op.create_index("file_senders_by_volunteer", "file_senders", ["volunteer_id"])
    op.create_table(
        "staged_files",
        sa.Column("owner_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("name", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("file_id", sa.BigInteger(), nullable=False),
        sa.Column(
            "is_kept",
            sa.Boolean(),
            server_default=sa.text("false"),
            nullable=False,
            comment="Even when no job needs it",
        ),
        sa.Column(
            "is_public",
            sa.Boolean(),
            server_default=sa.text("false"),
            nullable=False,
            comment="At its old download address",
        ),
        sa.ForeignKeyConstraint(
            ["file_id"], ["files.id"], name="staged_files_file_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("owner_id", "name", name="staged_files_pkey"),
        comment="The names by which BOINC's tools know files. Owner 0 stands for all admins",
    )
    op.create_index("staged_files_by_file", "staged_files", ["file_id"])
    op.create_table(
        "tasks",
        sa.Column("job_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("sent_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("deadline_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("cpus", sa.Double(), nullable=False),
        sa.Column("gpus", sa.Double(), nullable=False),
        sa.Column(
            "peak_flops", sa.Double(), nullable=False, comment="Of the devices it was sent to"
        ),
        sa.Column("expected_time", sa.Double(), nullable=False),
        sa.Column(
            "turnaround",
            sa.REAL(),
            nullable=False,
            comment="As predicted from its host's speed and backlog",
        ),
        sa.Column(
            "rated_flops",
            sa.REAL(),
            nullable=False,
            comment="Of its version on those devices, by benchmarks alone",
        ),
        sa.Column("core_flops", sa.REAL(), nullable=False),
        sa.Column("memory_bound", sa.REAL(), nullable=False),
        sa.Column("disk_bound", sa.REAL(), nullable=False),
        sa.Column("host_id", sa.Integer(), nullable=False),
        sa.Column("volunteer_id", sa.Integer(), nullable=False),
        sa.Column("version_id", sa.Integer(), nullable=False),
        sa.Column(
            "state",
            sa.Enum(
                "running",
                "timed_out",
                "lost",
                "returned",
                "valid",
                "invalid",
                "error",
                "incomplete",
                "unstarted",
                "outgrown",
                "rejected",
                "recalled",
                "aborted",
                "unused",
                name="task_state",
            ),
            server_default=sa.text("'running'"),
            nullable=False,
        ),
        sa.Column("attempt", sa.SmallInteger(), autoincrement=False, nullable=False),
        sa.Column(
            "is_tallied",
            sa.Boolean(),
            server_default=sa.text("false"),
            nullable=False,
            comment="In its host's record",
        ),
        sa.Column(
            "is_summed",
            sa.Boolean(),
            server_default=sa.text("false"),
            nullable=False,
            comment="In its batch's usage",
        ),
        sa.Column(
            "is_alone",
            sa.Boolean(),
            server_default=sa.text("false"),
            nullable=False,
            comment="Adaptive replication skipped its twin",
        ),
        sa.Column(
            "is_late",
            sa.Boolean(),
            server_default=sa.text("false"),
            nullable=False,
            comment="Its job goes on without it",
        ),
        sa.Column(
            "is_thinned",
            sa.Boolean(),
            server_default=sa.text("false"),
            nullable=False,
            comment="Its outputs have been deleted",
        ),
        sa.Column(
            "hardware", sa.Integer(), nullable=False, comment="Stands for the model of CPU or GPU"
        ),
        sa.Column("sent_to", sa.Integer(), comment="A network, as in hosts"),
        sa.Column("reported_from", sa.Integer()),
        sa.Column("gpu_model", sa.Text()),
        sa.Column(
            "validator", sa.Text(), comment="That judged it. NULL for a comparison of every byte"
        ),
        sa.Column("objection", sa.Text(), comment="Why it was rejected"),
        sa.Column("host_class", sa.Text(), comment="For homogeneous redundancy"),
        sa.Column("exit_status", sa.Integer()),
        sa.Column("reported_at", sa.DateTime(timezone=True)),
        sa.Column("cpu_time", sa.Double()),
        sa.Column("elapsed_time", sa.Double()),
        sa.Column(
            "peak_working_set", sa.BigInteger(), comment="NULL when the client took no sample"
        ),
        sa.Column("peak_swap", sa.BigInteger()),
        sa.Column("peak_disk", sa.BigInteger()),
        sa.Column(
            "reported_outputs",
            sa.Text(),
            comment="position:md5 of each output, as the client saw it",
        ),
        sa.Column("stderr", sa.Text()),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="tasks_job_id_fkey"),
        sa.PrimaryKeyConstraint("job_id", "attempt", name="tasks_pkey"),
    )
    op.create_index(
        "one_task_for_each_volunteer",
        "tasks",
        ["job_id", "volunteer_id"],
        unique=True,
        postgresql_where=sa.text(
            "COALESCE(state IN ('running', 'returned', 'valid', 'invalid'), false)"
        ),
    )
    op.create_index(
        "tasks_blamed",
        "tasks",
        ["job_id"],
        postgresql_where=sa.text(
            "state IN ('error', 'incomplete', 'rejected', 'invalid', 'timed_out', 'unstarted')"
        ),
    )
    op.create_index(
        "tasks_past",
        "tasks",
        ["host_id", "sent_at"],
        postgresql_where=sa.text("COALESCE(state <> 'running', false)"),
    )
    op.create_index(
        "tasks_running",
        "tasks",
        ["host_id", "sent_at", "deadline_at"],
        postgresql_where=sa.text("state = 'running'"),
    )
    op.create_table(
        "volunteers",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("email", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("password_hash", sa.Text(), nullable=False, comment="Of md5(password + email)"),
        sa.Column("account_key", sa.Text(), nullable=False),
        sa.Column("weak_key", sa.Text(), comment="Serves for scheduler calls only"),
        sa.Column("cpid", sa.Text(), nullable=False, comment="Private cross-project id"),
        sa.Column("is_admin", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column(
            "has_trusted_hosts",
            sa.Boolean(),
            server_default=sa.text("false"),
            nullable=False,
            comment="New hosts start trusted",
        ),
        sa.Column("team", sa.Text()),
        sa.Column(
            "weight",
            sa.Double(),
            server_default=sa.text("1"),
            nullable=False,
            comment="As a submitter",
        ),
        sa.Column("preferences", sa.Text(), comment="JSON, by venue. The default venue is ''"),
        sa.Column(
            "computing", sa.Text(), comment="JSON: the preferences that hold for all projects"
        ),
        sa.Column(
            "venue", sa.Text(), server_default=sa.text("''"), nullable=False, comment="Of new hosts"
        ),
        sa.Column("country", sa.Text(), server_default=sa.text("''"), nullable=False),
        sa.Column("url", sa.Text(), server_default=sa.text("''"), nullable=False),
        sa.Column("shows_hosts", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("accepted_terms_at", sa.DateTime(timezone=True)),
        sa.Column(
            "exported_since",
            sa.DateTime(timezone=True),
            comment="Their consent to the statistics export",
        ),
        sa.Column(
            "is_confirmed",
            sa.Boolean(),
            server_default=sa.text("false"),
            nullable=False,
            comment="They set their password through a link",
        ),
        sa.Column("is_blocked", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("erased_at", sa.DateTime(timezone=True)),
        sa.Column("signup_network", sa.Text()),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.ForeignKeyConstraint(
            ["team"], ["teams.name"], name="volunteers_team_fkey", onupdate="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="volunteers_pkey"),
        sa.UniqueConstraint("account_key", name="volunteers_account_key_key"),
        sa.UniqueConstraint("email", name="volunteers_email_key"),
        sa.UniqueConstraint("weak_key", name="volunteers_weak_key_key"),
    )
    op.create_index("volunteers_by_name", "volunteers", [sa.literal_column("lower(name)")])
    op.create_index("volunteers_by_signup", "volunteers", ["signup_network", "created_at"])
    op.create_index("volunteers_by_team", "volunteers", ["team", "id"])
    op.create_index(
        "volunteers_who_are_admins", "volunteers", ["id"], postgresql_where=sa.text("is_admin")
    )
    op.create_index(
        "volunteers_who_are_blocked", "volunteers", ["id"], postgresql_where=sa.text("is_blocked")
    )
    op.create_table(
        "apps",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column(
            "manifest",
            postgresql.JSONB(),
            nullable=False,
            comment="The app.toml last published, with any edits",
        ),
        sa.Column(
            "overruled",
            postgresql.JSONB(),
            server_default=sa.text("'{}'"),
            nullable=False,
            comment="app.toml's values of edited settings",
        ),
        sa.Column(
            "size_thresholds",
            postgresql.ARRAY(sa.Double()),
            server_default=sa.text("'{}'"),
            nullable=False,
            comment="From the census",
        ),
        sa.Column(
            "fleet",
            postgresql.JSONB(),
            server_default=sa.text("'[]'"),
            nullable=False,
            comment="A sample of the devices that can run it",
        ),
        sa.Column(
            "versions_changed_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.Column("min_avg_pfc", sa.Double(), comment="NULL until the first scale update"),
        sa.Column(
            "is_pfc_assumed",
            sa.Boolean(),
            server_default=sa.text("false"),
            nullable=False,
            comment="It rests on GPUs alone",
        ),
        sa.Column("publisher_id", sa.Integer(), nullable=False),
        sa.Column("code_id", sa.BigInteger(), comment="An archive of its server-side code"),
        sa.Column("generator_error", sa.Text()),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.ForeignKeyConstraint(["code_id"], ["files.id"], name="apps_code_id_fkey"),
        sa.ForeignKeyConstraint(["publisher_id"], ["volunteers.id"], name="apps_publisher_id_fkey"),
        sa.PrimaryKeyConstraint("id", name="apps_pkey"),
        sa.UniqueConstraint("name", name="apps_name_key"),
    )
    op.create_table(
        "audit",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("volunteer_id", sa.Integer(), nullable=False),
        sa.Column("what", sa.Text(), nullable=False),
        sa.Column("page", sa.Text(), comment="On which it was done. NULL for the API"),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.ForeignKeyConstraint(
            ["volunteer_id"], ["volunteers.id"], name="audit_volunteer_id_fkey"
        ),
        sa.PrimaryKeyConstraint("id", name="audit_pkey"),
    )
    op.create_table(
        "grants",
        sa.Column("job_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("attempt", sa.SmallInteger(), autoincrement=False, nullable=False),
        sa.Column("credit", sa.Double(), nullable=False),
        sa.Column("claim", sa.Double(), nullable=False, comment="The task's own claim, as credit"),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.Column("peak_flops", sa.Double(), nullable=False),
        sa.Column("version_scale", sa.Double(), nullable=False),
        sa.Column("host_scale", sa.Double(), nullable=False),
        sa.Column(
            "anchor", sa.Double(), nullable=False, comment="What the job was expected to earn"
        ),
        sa.Column("granted_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("team_id", sa.Integer()),
        sa.Column("is_normal", sa.Boolean(), nullable=False, comment="Both scales were measured"),
        sa.Column(
            "basis",
            sa.Text(),
            nullable=False,
            comment="The app's credit mode, or `late`, `broadcast` or `imported`",
        ),
        sa.Column("cap", sa.Text(), comment="What held the claim down"),
        sa.CheckConstraint("credit >= 0 AND credit < 'Infinity'", name="credit_is_a_figure"),
        sa.ForeignKeyConstraint(
            ["job_id", "attempt"], ["tasks.job_id", "tasks.attempt"], name="grants_job_id_fkey"
        ),
        sa.PrimaryKeyConstraint("job_id", "attempt", name="grants_pkey"),
        comment="The ledger. A row never changes, and goes only when its job is purged",
    )
    op.create_table(
        "hosts",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("volunteer_id", sa.Integer(), nullable=False),
        sa.Column("cpid", sa.Text(), nullable=False),
        sa.Column("is_trusted", sa.Boolean(), nullable=False),
        sa.Column(
            "seqno",
            sa.Integer(),
            server_default=sa.text("-1"),
            nullable=False,
            comment="-1 until the host calls under its own id",
        ),
        sa.Column("profile_checksum", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("on_frac", sa.Double(), server_default=sa.text("1"), nullable=False),
        sa.Column("active_frac", sa.Double(), server_default=sa.text("1"), nullable=False),
        sa.Column("gpu_active_frac", sa.Double(), server_default=sa.text("1"), nullable=False),
        sa.Column("usable_disk", sa.Double(), server_default=sa.text("0"), nullable=False),
        sa.Column(
            "network", sa.Integer(), comment="Stands for its last address. NULL if that is exempt"
        ),
        sa.Column("venue", sa.Text(), server_default=sa.text("''"), nullable=False),
        sa.Column(
            "is_idle",
            sa.Boolean(),
            server_default=sa.text("false"),
            nullable=False,
            comment="It has a row in idle_hosts",
        ),
        sa.Column(
            "has_mail",
            sa.Boolean(),
            server_default=sa.text("false"),
            nullable=False,
            comment="Trickle messages wait for it",
        ),
        sa.Column("is_blocked", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column(
            "refusal",
            sa.Text(),
            server_default=sa.text("''"),
            nullable=False,
            comment="The rule, if its last request got no work",
        ),
        sa.Column("broadcasts_had", postgresql.ARRAY(sa.Integer())),
        sa.Column(
            "seen_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False
        ),
        sa.Column(
            "asked_at",
            sa.DateTime(timezone=True),
            comment="The last request for work that was considered",
        ),
        sa.Column(
            "running_since",
            sa.DateTime(timezone=True),
            comment="No running task is older; NULL when none runs",
        ),
        sa.Column(
            "sent_today",
            sa.Text(),
            server_default=sa.text("''"),
            nullable=False,
            comment="The day, then version:count pairs",
        ),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.ForeignKeyConstraint(
            ["volunteer_id"], ["volunteers.id"], name="hosts_volunteer_id_fkey"
        ),
        sa.PrimaryKeyConstraint("id", name="hosts_pkey"),
        postgresql_with={"fillfactor": 70},
    )
    op.create_index("hosts_by_cpid", "hosts", ["volunteer_id", "cpid"])
    op.create_index("hosts_by_volunteer", "hosts", ["volunteer_id", "id"])
    op.create_table(
        "inspections",
        sa.Column("job_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("attempt", sa.SmallInteger(), autoincrement=False, nullable=False),
        sa.Column("app_id", sa.Integer(), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column(
            "tries",
            sa.Integer(),
            server_default=sa.text("0"),
            nullable=False,
            comment="That have failed",
        ),
        sa.Column("error", sa.Text(), comment="Of the last try"),
        sa.Column(
            "finding",
            sa.Enum("pending", "good", "outlier", "suspicious", "bad", name="finding"),
            server_default=sa.text("'pending'"),
            nullable=False,
        ),
        sa.Column("remark", sa.Text(), comment="What the validator printed"),
        sa.Column(
            "matches",
            postgresql.ARRAY(sa.SmallInteger()),
            server_default=sa.text("'{}'"),
            nullable=False,
            comment="Tasks that it agrees with",
        ),
        sa.ForeignKeyConstraint(
            ["job_id", "attempt"],
            ["tasks.job_id", "tasks.attempt"],
            name="inspections_job_id_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("job_id", "attempt", name="inspections_pkey"),
        comment="For the tasks of apps whose validators read the files",
    )
    op.create_index(
        "inspections_due",
        "inspections",
        ["app_id", "due_at"],
        postgresql_where=sa.text("finding = 'pending'"),
    )
    op.create_table(
        "outputs",
        sa.Column("job_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("attempt", sa.SmallInteger(), autoincrement=False, nullable=False),
        sa.Column("position", sa.SmallInteger(), autoincrement=False, nullable=False),
        sa.Column("file_id", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["file_id"], ["files.id"], name="outputs_file_id_fkey"),
        sa.ForeignKeyConstraint(
            ["job_id", "attempt"], ["tasks.job_id", "tasks.attempt"], name="outputs_job_id_fkey"
        ),
        sa.PrimaryKeyConstraint("job_id", "attempt", "position", name="outputs_pkey"),
    )
    op.create_index("outputs_by_file", "outputs", ["file_id"])
    op.create_table(
        "sessions",
        sa.Column("sha256", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("volunteer_id", sa.Integer(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["volunteer_id"], ["volunteers.id"], name="sessions_volunteer_id_fkey"
        ),
        sa.PrimaryKeyConstraint("sha256", name="sessions_pkey"),
    )
    op.create_index("sessions_by_volunteer", "sessions", ["volunteer_id"])
    op.create_table(
        "submitters",
        sa.Column("volunteer_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column(
            "app_ids",
            postgresql.ARRAY(sa.Integer()),
            nullable=False,
            comment="The apps that they may use",
        ),
        sa.Column("max_jobs", sa.BigInteger(), comment="Open at once"),
        sa.Column("max_storage", sa.Double(), comment="Of inputs"),
        sa.ForeignKeyConstraint(
            ["volunteer_id"], ["volunteers.id"], name="submitters_volunteer_id_fkey"
        ),
        sa.PrimaryKeyConstraint("volunteer_id", name="submitters_pkey"),
    )
    op.create_table(
        "tokens",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("volunteer_id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("scope", sa.Text(), nullable=False, comment="read, submit or admin"),
        sa.Column("expires_at", sa.DateTime(timezone=True)),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.ForeignKeyConstraint(
            ["volunteer_id"], ["volunteers.id"], name="tokens_volunteer_id_fkey"
        ),
        sa.PrimaryKeyConstraint("id", name="tokens_pkey"),
        sa.UniqueConstraint("sha256", name="tokens_sha256_key"),
    )
    op.create_table(
        "trickles",
        sa.Column("job_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("attempt", sa.SmallInteger(), autoincrement=False, nullable=False),
        sa.Column("is_to_host", sa.Boolean(), autoincrement=False, nullable=False),
        sa.Column("sent_at", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("md5", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("is_delivered", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["job_id", "attempt"],
            ["tasks.job_id", "tasks.attempt"],
            name="trickles_job_id_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint(
            "job_id", "attempt", "is_to_host", "sent_at", "md5", name="trickles_pkey"
        ),
    )
    op.create_table(
        "batches",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("app_id", sa.Integer(), nullable=False),
        sa.Column("owner_id", sa.Integer(), nullable=False),
        sa.Column(
            "inputs",
            postgresql.ARRAY(sa.Text()),
            nullable=False,
            comment="As the app had them when the batch began",
        ),
        sa.Column("outputs", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("optional_outputs", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("quorum", sa.SmallInteger(), nullable=False),
        sa.Column("is_broadcast", sa.Boolean(), nullable=False),
        sa.Column("is_paused", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column(
            "is_cancelled",
            sa.Boolean(),
            server_default=sa.text("false"),
            nullable=False,
            comment="No generator adds to it",
        ),
        sa.Column(
            "is_numbered",
            sa.Boolean(),
            server_default=sa.text("false"),
            nullable=False,
            comment="BOINC's tools know it by its id",
        ),
        sa.Column("weight", sa.Double(), server_default=sa.text("1"), nullable=False),
        sa.Column(
            "terms",
            sa.Text(),
            server_default=sa.text("'{}'"),
            nullable=False,
            comment="JSON. These override those of its lanes",
        ),
        sa.Column(
            "time_expected",
            sa.Double(),
            server_default=sa.text("0"),
            nullable=False,
            comment="Device-seconds, of valid tasks",
        ),
        sa.Column("time_taken", sa.Double(), server_default=sa.text("0"), nullable=False),
        sa.Column("total", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("done", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("failed", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("cancelled", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("purged", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("generated", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column(
            "last_rank",
            sa.BigInteger(),
            server_default=sa.text("0"),
            nullable=False,
            comment="Of the job that ended last",
        ),
        sa.Column(
            "thinned_rank",
            sa.BigInteger(),
            server_default=sa.text("0"),
            nullable=False,
            comment="Up to here, only results are kept",
        ),
        sa.Column("expire_after", sa.Double(), comment="From a job's end to its purge"),
        sa.Column("retired_at", sa.DateTime(timezone=True)),
        sa.Column(
            "begun_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
            comment="When it last had no open jobs",
        ),
        sa.Column("probed_at", sa.DateTime(timezone=True)),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.CheckConstraint("done + failed + cancelled <= total", name="jobs_end_once"),
        sa.ForeignKeyConstraint(["app_id"], ["apps.id"], name="batches_app_id_fkey"),
        sa.ForeignKeyConstraint(["owner_id"], ["volunteers.id"], name="batches_owner_id_fkey"),
        sa.PrimaryKeyConstraint("id", name="batches_pkey"),
        sa.UniqueConstraint("name", name="batches_name_key"),
    )
    op.create_table(
        "host_profiles",
        sa.Column("host_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("profile", postgresql.JSONB(), nullable=False),
        sa.ForeignKeyConstraint(["host_id"], ["hosts.id"], name="host_profiles_host_id_fkey"),
        sa.PrimaryKeyConstraint("host_id", name="host_profiles_pkey"),
    )
    op.create_index(
        "hosts_by_name", "host_profiles", [sa.literal_column("lower(profile ->> 'name')")]
    )
    op.create_table(
        "idle_hosts",
        sa.Column("host_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column(
            "devices",
            postgresql.JSONB(),
            nullable=False,
            comment="How many of each resource were left without work",
        ),
        sa.Column("expected_until", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["host_id"], ["hosts.id"], name="idle_hosts_host_id_fkey"),
        sa.PrimaryKeyConstraint("host_id", name="idle_hosts_pkey"),
    )
    op.create_index("idle_hosts_by_time", "idle_hosts", ["expected_until"])
    op.create_table(
        "output_passes",
        sa.Column("sha256", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("token", sa.Text(), nullable=False),
        sa.Column("issued_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["token"], ["tokens.sha256"], name="output_passes_token_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("sha256", name="output_passes_pkey"),
        comment="What BOINC's bindings derive from a token, to fetch the outputs of one thing",
    )
    op.create_table(
        "versions",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("app_id", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column(
            "platform",
            sa.Text(),
            nullable=False,
            comment="'anonymous' stands for volunteers' own programs",
        ),
        sa.Column("plan_class", sa.Text(), nullable=False),
        sa.Column(
            "resource",
            sa.Enum("cpu", "nvidia", "amd", "intel", "apple", "other", name="resource"),
            nullable=False,
        ),
        sa.Column("kind", sa.Text(), nullable=False, comment="How it is started"),
        sa.Column(
            "stage",
            sa.Text(),
            server_default=sa.text("'live'"),
            nullable=False,
            comment="live, beta, deprecated or paused",
        ),
        sa.Column(
            "is_vouched_for",
            sa.Boolean(),
            server_default=sa.text("false"),
            nullable=False,
            comment="It is never paused",
        ),
        sa.Column(
            "min_libc",
            sa.Integer(),
            server_default=sa.text("0"),
            nullable=False,
            comment="2.34 is 234",
        ),
        sa.Column("api_version", sa.Text(), nullable=False),
        sa.Column(
            "options",
            postgresql.JSONB(),
            server_default=sa.text("'{}'"),
            nullable=False,
            comment="From a version.xml, for the client",
        ),
        sa.Column("pfc_samples", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("pfc_mean", sa.Double(), server_default=sa.text("0"), nullable=False),
        sa.Column("cost_samples", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("cost_mean", sa.Double(), server_default=sa.text("0"), nullable=False),
        sa.Column("peak_samples", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("peak_mean", sa.Double(), server_default=sa.text("0"), nullable=False),
        sa.Column(
            "pfc_scale",
            sa.Double(),
            server_default=sa.text("0"),
            nullable=False,
            comment="0 until enough tasks are valid",
        ),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.ForeignKeyConstraint(["app_id"], ["apps.id"], name="versions_app_id_fkey"),
        sa.PrimaryKeyConstraint("id", name="versions_pkey"),
        sa.UniqueConstraint(
            "app_id",
            "platform",
            "plan_class",
            "resource",
            "number",
            name="versions_app_id_platform_plan_class_resource_number_key",
        ),
    )
    op.create_table(
        "estimates",
        sa.Column("batch_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("bucket", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("app_id", sa.Integer(), nullable=False),
        sa.Column(
            "declared",
            postgresql.ARRAY(sa.Double()),
            nullable=False,
            comment="The needs of one of these jobs",
        ),
        sa.Column(
            "is_proven",
            sa.Boolean(),
            nullable=False,
            comment="By valid tasks. Later batches start from here",
        ),
        sa.Column(
            "scale",
            postgresql.ARRAY(sa.Double()),
            nullable=False,
            comment="Needs over those declared. Empty if unknown",
        ),
        sa.Column("evidence", sa.Text(), nullable=False, comment="JSON"),
        sa.ForeignKeyConstraint(["batch_id"], ["batches.id"], name="estimates_batch_id_fkey"),
        sa.PrimaryKeyConstraint("batch_id", "bucket", name="estimates_pkey"),
    )
    op.create_index("estimates_by_app", "estimates", ["app_id", "bucket", "batch_id"])
    op.create_table(
        "going_rates",
        sa.Column("batch_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("magnitude", sa.SmallInteger(), autoincrement=False, nullable=False),
        sa.Column("number", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("app_id", sa.Integer(), nullable=False),
        sa.Column("rate_samples", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("rate_mean", sa.Double(), server_default=sa.text("0"), nullable=False),
        sa.ForeignKeyConstraint(["batch_id"], ["batches.id"], name="going_rates_batch_id_fkey"),
        sa.PrimaryKeyConstraint("batch_id", "magnitude", name="going_rates_pkey"),
        comment="Credited FLOPs for each declared one, for a batch's jobs of about one size",
    )
    op.create_index("going_rates_by_app", "going_rates", ["app_id", "number"])
    op.create_table(
        "inputs",
        sa.Column("file_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("batch_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("uses", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["batch_id"], ["batches.id"], name="inputs_batch_id_fkey"),
        sa.ForeignKeyConstraint(["file_id"], ["files.id"], name="inputs_file_id_fkey"),
        sa.PrimaryKeyConstraint("file_id", "batch_id", name="inputs_pkey"),
        comment="Counts the references in input_ids, which no foreign key can guard",
    )
    op.create_table(
        "lanes",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("batch_id", sa.Integer(), nullable=False),
        sa.Column(
            "bucket", sa.Text(), nullable=False, comment="The size class of the lane's needs"
        ),
        sa.Column(
            "terms",
            sa.Text(),
            nullable=False,
            comment="JSON: who may take the lane's jobs, and how",
        ),
        sa.Column("flops", sa.Double(), nullable=False),
        sa.Column("memory", sa.Double(), nullable=False),
        sa.Column("disk", sa.Double(), nullable=False),
        sa.Column("deadline", sa.Double(), nullable=False),
        sa.Column(
            "home_id", sa.Integer(), comment="For started jobs: the lane whose terms these narrow"
        ),
        sa.Column(
            "is_open",
            sa.Boolean(),
            server_default=sa.text("true"),
            nullable=False,
            comment="False once its batch has ended",
        ),
        sa.ForeignKeyConstraint(["batch_id"], ["batches.id"], name="lanes_batch_id_fkey"),
        sa.PrimaryKeyConstraint("id", name="lanes_pkey"),
        sa.UniqueConstraint("batch_id", "bucket", "terms", name="lanes_batch_id_bucket_terms_key"),
        comment="Needs are the easiest of any job in the lane",
    )
    op.create_index("lanes_open", "lanes", ["id"], postgresql_where=sa.text("is_open"))
    op.create_table(
        "usage",
        sa.Column("batch_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("version_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("tasks", sa.BigInteger(), nullable=False),
        sa.Column("valid", sa.BigInteger(), nullable=False),
        sa.Column("elapsed_time", sa.Double(), nullable=False),
        sa.Column("cpu_time", sa.Double(), nullable=False),
        sa.Column("credit", sa.Double(), nullable=False),
        sa.Column("peak_working_set", sa.BigInteger()),
        sa.Column("peak_disk", sa.BigInteger()),
        sa.PrimaryKeyConstraint("batch_id", "version_id", name="usage_pkey"),
        comment="Totals of the tasks that were reported and judged, purged ones too",
    )
    op.create_table(
        "scale_history",
        sa.Column("version_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("set_at", sa.DateTime(timezone=True), autoincrement=False, nullable=False),
        sa.Column("scale", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["version_id"], ["versions.id"], name="scale_history_version_id_fkey"
        ),
        sa.PrimaryKeyConstraint("version_id", "set_at", name="scale_history_pkey"),
    )
    op.create_table(
        "submissions",
        sa.Column("owner_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("key", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False, comment="Of its app, batch and lines"),
        sa.Column("batch_id", sa.Integer(), nullable=False),
        sa.Column("jobs", sa.BigInteger(), nullable=False),
        sa.Column("first_job_id", sa.BigInteger(), nullable=False),
        sa.Column("last_job_id", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["batch_id"], ["batches.id"], name="submissions_batch_id_fkey"),
        sa.ForeignKeyConstraint(["owner_id"], ["volunteers.id"], name="submissions_owner_id_fkey"),
        sa.PrimaryKeyConstraint("owner_id", "key", name="submissions_pkey"),
        comment="A submission that is repeated under its key adds nothing",
    )
    op.create_table(
        "track_records",
        sa.Column("host_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("version_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("pfc_samples", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("pfc_mean", sa.Double(), server_default=sa.text("0"), nullable=False),
        sa.Column("pace_samples", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("pace_mean", sa.Double(), server_default=sa.text("0"), nullable=False),
        sa.Column("peak_samples", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("peak_mean", sa.Double(), server_default=sa.text("0"), nullable=False),
        sa.Column("delay_samples", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("delay_mean", sa.Double(), server_default=sa.text("0"), nullable=False),
        sa.Column(
            "start_failures",
            sa.Integer(),
            server_default=sa.text("0"),
            nullable=False,
            comment="In a row",
        ),
        sa.Column(
            "quota_change",
            sa.Integer(),
            nullable=False,
            comment="Added to the project's daily quota",
        ),
        sa.Column("valid_streak", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["host_id"], ["hosts.id"], name="track_records_host_id_fkey"),
        sa.ForeignKeyConstraint(
            ["version_id"], ["versions.id"], name="track_records_version_id_fkey"
        ),
        sa.PrimaryKeyConstraint("host_id", "version_id", name="track_records_pkey"),
        comment="How one host has done with one version. Pace is seconds for each estimated FLOP",
    )
    op.create_table(
        "version_files",
        sa.Column("version_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("open_name", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("file_id", sa.BigInteger(), nullable=False),
        sa.Column("signature", sa.Text(), nullable=False),
        sa.Column("is_executable", sa.Boolean(), nullable=False),
        sa.Column("is_main", sa.Boolean(), nullable=False),
        sa.Column(
            "is_copied", sa.Boolean(), nullable=False, comment="Into the slot, in place of a link"
        ),
        sa.Column("old_name", sa.Text(), comment="Under which hosts hold an imported file"),
        sa.ForeignKeyConstraint(["file_id"], ["files.id"], name="version_files_file_id_fkey"),
        sa.ForeignKeyConstraint(
            ["version_id"], ["versions.id"], name="version_files_version_id_fkey"
        ),
        sa.PrimaryKeyConstraint("version_id", "open_name", name="version_files_pkey"),
    )
    op.create_index("version_files_by_file", "version_files", ["file_id"])
    op.create_table(
        "broadcasts",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("lane_id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("command_line", sa.Text(), nullable=False),
        sa.Column("input_ids", postgresql.ARRAY(sa.BigInteger()), nullable=False),
        sa.Column("flops", sa.Double(), nullable=False),
        sa.Column("memory", sa.Double(), nullable=False),
        sa.Column("disk", sa.Double(), nullable=False),
        sa.Column("deadline", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["lane_id"], ["lanes.id"], name="broadcasts_lane_id_fkey"),
        sa.PrimaryKeyConstraint("id", name="broadcasts_pkey"),
        comment="Each becomes a job for every host that matches its lane, when that host calls",
    )
