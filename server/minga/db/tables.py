"""The schema. Sizes are bytes, durations seconds and speeds FLOP/s."""

from enum import StrEnum
from typing import Any

from sqlalchemy import (
    REAL,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Date,
    DateTime,
    Double,
    Enum,
    ForeignKey,
    ForeignKeyConstraint,
    Identity,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Sequence,
    SmallInteger,
    Table,
    Text,
    UniqueConstraint,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from minga.db.states import (
    BLAMED,
    COUNTING,
    IS_PAST,
    CreditOwner,
    Finding,
    JobState,
    TaskState,
    sql_list,
)
from minga.protocol.resources import Resource

metadata = MetaData(
    naming_convention={
        "pk": "%(table_name)s_pkey",
        "fk": "%(table_name)s_%(column_0_name)s_fkey",
        "uq": "%(table_name)s_%(column_0_N_name)s_key",
    }
)
Moment = DateTime(timezone=True)


def _enum(values: type[StrEnum], name: str) -> Enum:
    return Enum(values, name=name, values_callable=lambda members: [m.value for m in members])


def _id(kind: Any = Integer) -> Column[Any]:
    return Column("id", kind, Identity(), primary_key=True)


def _key(name: str, *details: Any) -> Column[Any]:
    return Column(name, *details, primary_key=True, autoincrement=False)


def _required(name: str, *details: Any, default: str | None = None, **options: Any) -> Column[Any]:
    server_default = None if default is None else text(default)
    return Column(name, *details, nullable=False, server_default=server_default, **options)


def _created_at() -> Column[Any]:
    return _required("created_at", Moment, default="now()")


def _needs() -> list[Column[Any]]:
    return [_required(name, Double) for name in ("flops", "memory", "disk", "deadline")]


def _of_a_task() -> list[Any]:
    """The key of a row that goes when its task does."""
    task = ["tasks.job_id", "tasks.attempt"]
    return [
        _key("job_id", BigInteger),
        _key("attempt", SmallInteger),
        ForeignKeyConstraint(["job_id", "attempt"], task, ondelete="CASCADE"),
    ]


def _retries() -> list[Column[Any]]:
    return [
        _required("app_id", Integer),
        _required("due_at", Moment),
        _required("tries", Integer, default="0", comment="That have failed"),
        Column("error", Text, comment="Of the last try"),
    ]


def _average(name: str) -> list[Column[Any]]:
    return [
        _required(f"{name}_samples", BigInteger, default="0"),
        _required(f"{name}_mean", Double, default="0"),
    ]


project = Table(
    "project",
    metadata,
    _key("is_the_one", Boolean),
    _required("secret", Text, comment="Signs upload tickets and download addresses"),
    _required("code_sign_key", Text, comment="The public half, as clients hold it"),
    _required("retired_keys", JSONB, default="'[]'", comment="Each, and its signature of the next"),
    _required("scores", JSONB, default="'{}'", comment="The score weights that an admin has set"),
    Column("cpu_flops_cap", Double, comment="From the census: the most that a core is believed"),
    _required("about", Text, default="''", comment="The home page's Markdown"),
    _required("terms", Text, default="''", comment="Markdown. Empty for the usual ones"),
    Column("terms_changed_at", Moment),
    _required("sign_up", Text, default="'open'", comment="open, invite or closed"),
    _required(
        "first_attempt", SmallInteger, default="0", comment="A restore raises it past lost tasks"
    ),
    Column("maintenance_since", Moment),
    _required("maintenance_message", Text, default="''"),
    Column("imported_at", Moment, comment="From BOINC"),
    _required(
        "has_lookalikes", Boolean, default="false", comment="Some old_names look like Minga's"
    ),
    CheckConstraint("is_the_one", name="one_project"),
)

files = Table(
    "files",
    metadata,
    _id(BigInteger),
    _required("sha256", Text, unique=True),
    _required("md5", Text),
    _required("size", BigInteger),
    Column("content", LargeBinary, comment="Of a small file. Any other is in the blob store"),
    Column("url", Text, comment="Of a remote input, which the server never has"),
    _created_at(),
)

loose_files = Table(
    "loose_files",
    metadata,
    _key("file_id", BigInteger),
    _required("due_at", Moment),
    Index("loose_files_by_time", "due_at"),
    comment="Each is deleted when it is due, unless something refers to it by then",
)

staged_files = Table(
    "staged_files",
    metadata,
    _key("owner_id", Integer),
    _key("name", Text),
    _required("file_id", ForeignKey("files.id", ondelete="CASCADE")),
    _required("is_kept", Boolean, default="false", comment="Even when no job needs it"),
    _required("is_public", Boolean, default="false", comment="At its old download address"),
    Index("staged_files_by_file", "file_id"),
    comment="The names by which BOINC's tools know files. Owner 0 stands for all admins",
)

doomed_blobs = Table(
    "doomed_blobs",
    metadata,
    _key("sha256", Text),
    Column("tried_at", Moment, comment="When its removal last began"),
    comment="Their rows in files are gone, and they may still be in the blob store",
)

teams = Table(
    "teams",
    metadata,
    _id(),
    _required("name", Text, unique=True, comment="Jobs are placed by it, so it never changes"),
    *(_required(name, Text, default="''") for name in ("description", "url", "country")),
    Column("founder_id", Integer),
    _required("is_open", Boolean, default="false", comment="Anyone may join"),
    _required("is_hidden", Boolean, default="false"),
    _created_at(),
    Index("teams_by_name", text("lower(name)"), unique=True),
    Index("teams_by_founder", "founder_id"),
)

volunteers = Table(
    "volunteers",
    metadata,
    _id(),
    _required("email", Text, unique=True),
    _required("name", Text),
    _required("password_hash", Text, comment="Of md5(password + email)"),
    _required("account_key", Text, unique=True),
    Column("weak_key", Text, unique=True, comment="Serves for scheduler calls only"),
    _required("cpid", Text, comment="Private cross-project id"),
    _required("is_admin", Boolean, default="false"),
    _required("has_trusted_hosts", Boolean, default="false", comment="New hosts start trusted"),
    Column("team", ForeignKey("teams.name", onupdate="CASCADE")),
    _required("weight", Double, default="1", comment="As a submitter"),
    Column("preferences", Text, comment="JSON, by venue. The default venue is ''"),
    Column("computing", Text, comment="JSON: the preferences that hold for all projects"),
    _required("venue", Text, default="''", comment="Of new hosts"),
    *(_required(name, Text, default="''") for name in ("country", "url")),
    _required("shows_hosts", Boolean, default="false"),
    Column("accepted_terms_at", Moment),
    Column("exported_since", Moment, comment="Their consent to the statistics export"),
    _required(
        "is_confirmed", Boolean, default="false", comment="They set their password through a link"
    ),
    _required("is_blocked", Boolean, default="false"),
    Column("erased_at", Moment),
    Column("signup_network", Text),
    _created_at(),
    Index("volunteers_by_signup", "signup_network", "created_at"),
    Index("volunteers_by_team", "team", "id"),
    Index("volunteers_by_name", text("lower(name)")),
    Index("volunteers_who_are_admins", "id", postgresql_where=text("is_admin")),
    Index("volunteers_who_are_blocked", "id", postgresql_where=text("is_blocked")),
)

sessions = Table(
    "sessions",
    metadata,
    _key("sha256", Text),
    _required("volunteer_id", ForeignKey("volunteers.id")),
    _required("expires_at", Moment),
    Index("sessions_by_volunteer", "volunteer_id"),
)

attempts = Table(
    "attempts",
    metadata,
    _id(BigInteger),
    _required("subject", Text, comment="The digest of an email address, and what was tried"),
    _required("network", Text),
    _required("made_at", Moment),
    Index("attempts_by_subject", "subject"),
    Index("attempts_by_network", "network"),
    comment="Log-ins that have not succeeded, and requests for a password link",
)

invites = Table(
    "invites",
    metadata,
    _id(),
    _required("code", Text, unique=True),
    _required("note", Text),
    _required("uses_left", Integer),
    _created_at(),
)

withdrawals = Table(
    "withdrawals",
    metadata,
    _key("kind", Text),
    _key("id", Integer),
    _required("cpid", Text, comment="As it was exported"),
    _required("withdrawn_at", Moment),
    comment="The users and hosts that statistics sites are told to delete",
)

news = Table(
    "news",
    metadata,
    _id(),
    _required("title", Text),
    _required("body", Text, comment="Markdown"),
    _required("is_notice", Boolean, comment="Clients show it too"),
    _created_at(),
)

audit = Table(
    "audit",
    metadata,
    _id(BigInteger),
    _required("volunteer_id", ForeignKey("volunteers.id")),
    _required("what", Text),
    Column("page", Text, comment="On which it was done. NULL for the API"),
    _created_at(),
)

submitters = Table(
    "submitters",
    metadata,
    _key("volunteer_id", ForeignKey("volunteers.id")),
    _required("app_ids", ARRAY(Integer), comment="The apps that they may use"),
    Column("max_jobs", BigInteger, comment="Open at once"),
    Column("max_storage", Double, comment="Of inputs"),
)

file_senders = Table(
    "file_senders",
    metadata,
    _key("file_id", ForeignKey("files.id", ondelete="CASCADE")),
    _key("volunteer_id", Integer),
    Index("file_senders_by_volunteer", "volunteer_id"),
    comment="A submitter may use only files that they have sent, whoever else has",
)

tokens = Table(
    "tokens",
    metadata,
    _id(),
    _required("sha256", Text, unique=True),
    _required("volunteer_id", ForeignKey("volunteers.id")),
    _required("name", Text),
    _required("scope", Text, comment="read, submit or admin"),
    Column("expires_at", Moment),
    _created_at(),
)

output_passes = Table(
    "output_passes",
    metadata,
    _key("sha256", Text),
    _required("token", ForeignKey("tokens.sha256", ondelete="CASCADE")),
    _required("issued_at", Moment),
    comment="What BOINC's bindings derive from a token, to fetch the outputs of one thing",
)

# Every scheduler call rewrites its host's row, so the row is narrow and no changing column is
# indexed. The bulky facts are in host_profiles.
hosts = Table(
    "hosts",
    metadata,
    _id(),
    _required("volunteer_id", ForeignKey("volunteers.id")),
    _required("cpid", Text),
    _required("is_trusted", Boolean),
    _required("seqno", Integer, default="-1", comment="-1 until the host calls under its own id"),
    _required("profile_checksum", BigInteger, default="0"),
    _required("on_frac", Double, default="1"),
    _required("active_frac", Double, default="1"),
    _required("gpu_active_frac", Double, default="1"),
    _required("usable_disk", Double, default="0"),
    Column("network", Integer, comment="Stands for its last address. NULL if that is exempt"),
    _required("venue", Text, default="''"),
    _required("is_idle", Boolean, default="false", comment="It has a row in idle_hosts"),
    _required("has_mail", Boolean, default="false", comment="Trickle messages wait for it"),
    _required("is_blocked", Boolean, default="false"),
    _required("refusal", Text, default="''", comment="The rule, if its last request got no work"),
    Column("broadcasts_had", ARRAY(Integer)),
    _required("seen_at", Moment, default="now()"),
    Column("asked_at", Moment, comment="The last request for work that was considered"),
    Column("running_since", Moment, comment="No running task is older; NULL when none runs"),
    _required("sent_today", Text, default="''", comment="The day, then version:count pairs"),
    _created_at(),
    Index("hosts_by_cpid", "volunteer_id", "cpid"),
    Index("hosts_by_volunteer", "volunteer_id", "id"),
    postgresql_with={"fillfactor": 70},
)

host_profiles = Table(
    "host_profiles",
    metadata,
    _key("host_id", ForeignKey("hosts.id")),
    _required("profile", JSONB),
    Index("hosts_by_name", text("lower(profile ->> 'name')")),
)

idle_hosts = Table(
    "idle_hosts",
    metadata,
    _key("host_id", ForeignKey("hosts.id")),
    _required("devices", JSONB, comment="How many of each resource were left without work"),
    _required("expected_until", Moment),
    Index("idle_hosts_by_time", "expected_until"),
)

plan_classes = Table(
    "plan_classes",
    metadata,
    _key("name", Text),
    _required("spec", Text, comment="JSON. It takes the place of a built-in class of that name"),
)

apps = Table(
    "apps",
    metadata,
    _id(),
    _required("name", Text, unique=True),
    _required("manifest", JSONB, comment="The app.toml last published, with any edits"),
    _required("overruled", JSONB, default="'{}'", comment="app.toml's values of edited settings"),
    _required("size_thresholds", ARRAY(Double), default="'{}'", comment="From the census"),
    _required("fleet", JSONB, default="'[]'", comment="A sample of the devices that can run it"),
    _required("versions_changed_at", Moment, default="now()"),
    Column("min_avg_pfc", Double, comment="NULL until the first scale update"),
    _required("is_pfc_assumed", Boolean, default="false", comment="It rests on GPUs alone"),
    _required("publisher_id", ForeignKey("volunteers.id")),
    Column("code_id", ForeignKey("files.id"), comment="An archive of its server-side code"),
    Column("generator_error", Text),
    _created_at(),
)

versions = Table(
    "versions",
    metadata,
    _id(),
    _required("app_id", ForeignKey("apps.id")),
    _required("number", Integer),
    _required("platform", Text, comment="'anonymous' stands for volunteers' own programs"),
    _required("plan_class", Text),
    _required("resource", _enum(Resource, "resource")),
    _required("kind", Text, comment="How it is started"),
    _required("stage", Text, default="'live'", comment="live, beta, deprecated or paused"),
    _required("is_vouched_for", Boolean, default="false", comment="It is never paused"),
    _required("min_libc", Integer, default="0", comment="2.34 is 234"),
    _required("api_version", Text),
    _required("options", JSONB, default="'{}'", comment="From a version.xml, for the client"),
    *_average("pfc"),
    *_average("cost"),
    *_average("peak"),
    _required("pfc_scale", Double, default="0", comment="0 until enough tasks are valid"),
    _created_at(),
    UniqueConstraint("app_id", "platform", "plan_class", "resource", "number"),
)

version_files = Table(
    "version_files",
    metadata,
    _key("version_id", ForeignKey("versions.id")),
    _key("open_name", Text),
    _required("file_id", ForeignKey("files.id")),
    _required("signature", Text),
    _required("is_executable", Boolean),
    _required("is_main", Boolean),
    _required("is_copied", Boolean, comment="Into the slot, in place of a link"),
    Column("old_name", Text, comment="Under which hosts hold an imported file"),
    Index("version_files_by_file", "file_id"),
)

batches = Table(
    "batches",
    metadata,
    _id(),
    _required("name", Text, unique=True),
    _required("app_id", ForeignKey("apps.id")),
    _required("owner_id", ForeignKey("volunteers.id")),
    _required("inputs", ARRAY(Text), comment="As the app had them when the batch began"),
    _required("outputs", ARRAY(Text)),
    _required("optional_outputs", ARRAY(Text)),
    _required("quorum", SmallInteger),
    _required("is_broadcast", Boolean),
    _required("is_paused", Boolean, default="false"),
    _required("is_cancelled", Boolean, default="false", comment="No generator adds to it"),
    _required("is_numbered", Boolean, default="false", comment="BOINC's tools know it by its id"),
    _required("weight", Double, default="1"),
    _required("terms", Text, default="'{}'", comment="JSON. These override those of its lanes"),
    _required("time_expected", Double, default="0", comment="Device-seconds, of valid tasks"),
    _required("time_taken", Double, default="0"),
    *(
        _required(name, BigInteger, default="0")
        for name in ("total", "done", "failed", "cancelled", "purged", "generated")
    ),
    _required("last_rank", BigInteger, default="0", comment="Of the job that ended last"),
    _required("thinned_rank", BigInteger, default="0", comment="Up to here, only results are kept"),
    Column("expire_after", Double, comment="From a job's end to its purge"),
    Column("retired_at", Moment),
    _required("begun_at", Moment, default="now()", comment="When it last had no open jobs"),
    Column("probed_at", Moment),
    _created_at(),
    CheckConstraint("done + failed + cancelled <= total", name="jobs_end_once"),
)

submissions = Table(
    "submissions",
    metadata,
    _key("owner_id", ForeignKey("volunteers.id")),
    _key("key", Text),
    _required("sha256", Text, comment="Of its app, batch and lines"),
    _required("batch_id", ForeignKey("batches.id")),
    *(_required(name, BigInteger) for name in ("jobs", "first_job_id", "last_job_id")),
    comment="A submission that is repeated under its key adds nothing",
)

inputs = Table(
    "inputs",
    metadata,
    _key("file_id", ForeignKey("files.id")),
    _key("batch_id", ForeignKey("batches.id")),
    _required("uses", BigInteger),
    comment="Counts the references in input_ids, which no foreign key can guard",
)

lanes = Table(
    "lanes",
    metadata,
    _id(),
    _required("batch_id", ForeignKey("batches.id")),
    _required("bucket", Text, comment="The size class of the lane's needs"),
    _required("terms", Text, comment="JSON: who may take the lane's jobs, and how"),
    *_needs(),
    Column("home_id", Integer, comment="For started jobs: the lane whose terms these narrow"),
    _required("is_open", Boolean, default="true", comment="False once its batch has ended"),
    UniqueConstraint("batch_id", "bucket", "terms"),
    Index("lanes_open", "id", postgresql_where=text("is_open")),
    comment="Needs are the easiest of any job in the lane",
)

broadcasts = Table(
    "broadcasts",
    metadata,
    _id(),
    _required("lane_id", ForeignKey("lanes.id")),
    _required("name", Text),
    _required("command_line", Text),
    _required("input_ids", ARRAY(BigInteger)),
    *_needs(),
    comment="Each becomes a job for every host that matches its lane, when that host calls",
)

# No batch is ever deleted, and a foreign key to it would slow a large submission by a fifth.
jobs = Table(
    "jobs",
    metadata,
    _id(BigInteger),
    _required("batch_id", Integer),
    _required("lane_id", Integer),
    _required("name", Text),
    _required("state", _enum(JobState, "job_state"), default="'open'"),
    _required("command_line", Text),
    _required("input_ids", ARRAY(BigInteger), comment="Files, in the order of the batch's inputs"),
    *_needs(),
    _required(
        "binds_from", SmallInteger, default="0", comment="Earlier tasks commit it to nothing"
    ),
    Column("credit", Double, comment="For an app with fixed credit"),
    _required("run_from", SmallInteger, default="0", comment="The first task since it reopened"),
    _required("takes_any_host", Boolean, default="false", comment="Reliable or not"),
    Column("accepted_attempt", SmallInteger),
    Column("failure", Text),
    Column("end_rank", BigInteger, comment="1 for the first of its batch to end, and so on"),
    Column("ended_at", Moment),
    UniqueConstraint("name", "batch_id"),
    Index("jobs_by_end", "batch_id", "end_rank"),
    Index("jobs_failed", "batch_id", "end_rank", postgresql_where=text("state = 'failed'")),
    CheckConstraint("(state = 'done') = (accepted_attempt IS NOT NULL)", name="done_has_result"),
    CheckConstraint("(state = 'open') = (end_rank IS NULL)", name="ended_has_rank"),
)

started_positions = Sequence("started_positions", metadata=metadata)
queue = Table(
    "queue",
    metadata,
    _key("job_id", BigInteger),
    _required("position", BigInteger),
    _required("lane_id", Integer),
    Column("holder", Integer, comment="The first of `barred`, or 0; NULL until the job starts"),
    _required("copies", SmallInteger, comment="Tasks still to send"),
    _required("attempts", SmallInteger, default="0", comment="Tasks sent so far"),
    _required("barred", ARRAY(Integer), default="'{}'", comment="Volunteers; networks are < 0"),
    _required("network", Integer, default="0", comment="The first network in `barred`, or 0"),
    _required("hardware", Integer, default="0", comment="Of its first task that counts"),
    Column("started_at", Moment, comment="When the started job last began to wait"),
    Index("queue_fresh", "lane_id", "position", postgresql_where=text("attempts = 0")),
    Index("queue_started", "lane_id", "position", postgresql_where=text("attempts > 0")),
    # The same rows as above. The predicates differ so that no statement can choose the wrong one.
    Index(
        "queue_by_holder",
        "lane_id",
        "holder",
        "network",
        postgresql_where=text("holder IS NOT NULL"),
    ),
    comment="Open jobs that need more tasks",
)

dropped_jobs = Table(
    "dropped_jobs",
    metadata,
    _id(BigInteger),
    _required("batch_id", Integer),
    _required("job_ids", ARRAY(BigInteger)),
    _required("dropped_at", Moment),
    Index("dropped_jobs_by_batch", "batch_id"),
    comment="Cancelled before they started, and counted so. Their rows in jobs still say open",
)

# A foreign key to versions would have every web process lock the same few rows.
tasks = Table(
    "tasks",
    metadata,
    _key("job_id", ForeignKey("jobs.id")),
    _required("sent_at", Moment),
    _required("deadline_at", Moment),
    _required("cpus", Double),
    _required("gpus", Double),
    _required("peak_flops", Double, comment="Of the devices it was sent to"),
    _required("expected_time", Double),
    _required("turnaround", REAL, comment="As predicted from its host's speed and backlog"),
    _required("rated_flops", REAL, comment="Of its version on those devices, by benchmarks alone"),
    _required("core_flops", REAL),
    _required("memory_bound", REAL),
    _required("disk_bound", REAL),
    _required("host_id", Integer),
    _required("volunteer_id", Integer),
    _required("version_id", Integer),
    _required("state", _enum(TaskState, "task_state"), default="'running'"),
    _key("attempt", SmallInteger),
    _required("is_tallied", Boolean, default="false", comment="In its host's record"),
    _required("is_summed", Boolean, default="false", comment="In its batch's usage"),
    _required(
        "is_alone", Boolean, default="false", comment="Adaptive replication skipped its twin"
    ),
    _required("is_late", Boolean, default="false", comment="Its job goes on without it"),
    _required("is_thinned", Boolean, default="false", comment="Its outputs have been deleted"),
    _required("hardware", Integer, comment="Stands for the model of CPU or GPU"),
    Column("sent_to", Integer, comment="A network, as in hosts"),
    Column("reported_from", Integer),
    Column("gpu_model", Text),
    Column("validator", Text, comment="That judged it. NULL for a comparison of every byte"),
    Column("objection", Text, comment="Why it was rejected"),
    Column("host_class", Text, comment="For homogeneous redundancy"),
    Column("exit_status", Integer),
    Column("reported_at", Moment),
    Column("cpu_time", Double),
    Column("elapsed_time", Double),
    Column("peak_working_set", BigInteger, comment="NULL when the client took no sample"),
    Column("peak_swap", BigInteger),
    Column("peak_disk", BigInteger),
    Column("reported_outputs", Text, comment="position:md5 of each output, as the client saw it"),
    Column("stderr", Text),
    Index(
        "one_task_for_each_volunteer",
        "job_id",
        "volunteer_id",
        unique=True,
        # COALESCE hides the predicate from the planner, which would scan this for running tasks.
        postgresql_where=text(f"COALESCE(state IN {sql_list(COUNTING)}, false)"),
    ),
    Index(
        "tasks_running",
        "host_id",
        "sent_at",
        "deadline_at",
        postgresql_where=text("state = 'running'"),
    ),
    Index("tasks_past", "host_id", "sent_at", postgresql_where=text(IS_PAST)),
    Index("tasks_blamed", "job_id", postgresql_where=text(f"state IN {sql_list(BLAMED)}")),
)

outputs = Table(
    "outputs",
    metadata,
    _key("job_id", BigInteger),
    _key("attempt", SmallInteger),
    _key("position", SmallInteger),
    _required("file_id", ForeignKey("files.id")),
    ForeignKeyConstraint(["job_id", "attempt"], ["tasks.job_id", "tasks.attempt"]),
    Index("outputs_by_file", "file_id"),
)

old_names = Table(
    "old_names",
    metadata,
    _key("name", Text),
    _required("job_id", BigInteger),
    _required("attempt", SmallInteger),
    Column("position", SmallInteger, comment="Of an output. NULL for the task itself"),
    Column("max_size", BigInteger),
    comment="What hosts call imported tasks and their outputs",
)

inspections = Table(
    "inspections",
    metadata,
    *_of_a_task(),
    *_retries(),
    _required("finding", _enum(Finding, "finding"), default="'pending'"),
    Column("remark", Text, comment="What the validator printed"),
    _required("matches", ARRAY(SmallInteger), default="'{}'", comment="Tasks that it agrees with"),
    Index("inspections_due", "app_id", "due_at", postgresql_where=text("finding = 'pending'")),
    comment="For the tasks of apps whose validators read the files",
)

deliveries = Table(
    "deliveries",
    metadata,
    _key("job_id", ForeignKey("jobs.id")),
    _required("end_rank", BigInteger),
    _required("error_bits", SmallInteger, comment="As BOINC's scripts expect them"),
    *_retries(),
    Index("deliveries_due", "app_id", "due_at"),
    comment="Ended jobs that their app's function, script or webhook has yet to take",
)

recalls = Table(
    "recalls",
    metadata,
    _id(),
    _required("kind", Text, comment="host, volunteer, version or gpu"),
    _required("name", Text),
    _required("keys", ARRAY(Text), comment="Ids, or a GPU's model"),
    _required("jobs", BigInteger, default="0", comment="That were run again"),
    _created_at(),
    Column("lifted_at", Moment),
    Index(
        "one_recall_in_force",
        "kind",
        "name",
        unique=True,
        postgresql_where=text("lifted_at IS NULL"),
    ),
)

trickles = Table(
    "trickles",
    metadata,
    *_of_a_task(),
    _key("is_to_host", Boolean),
    _key("sent_at", BigInteger),
    _key("md5", Text),
    _required("text", Text),
    _required("is_delivered", Boolean),
)

reviews = Table(
    "reviews",
    metadata,
    _required("job_id", BigInteger),
    _required("due_at", Moment),
    Column("error", Text, comment="Why the job was set aside"),
    Index("reviews_by_time", "due_at"),
    Index("reviews_set_aside", "job_id", postgresql_where=text("error IS NOT NULL")),
    comment="Jobs whose tasks changed. A job may be listed twice, so that adding never waits",
)

grants = Table(
    "grants",
    metadata,
    _key("job_id", BigInteger),
    _key("attempt", SmallInteger),
    _required("credit", Double),
    _required("claim", Double, comment="The task's own claim, as credit"),
    _required("seconds", Double),
    _required("peak_flops", Double),
    _required("version_scale", Double),
    _required("host_scale", Double),
    _required("anchor", Double, comment="What the job was expected to earn"),
    _required("granted_at", Moment),
    Column("team_id", Integer),
    _required("is_normal", Boolean, comment="Both scales were measured"),
    _required("basis", Text, comment="The app's credit mode, or `late`, `broadcast` or `imported`"),
    Column("cap", Text, comment="What held the claim down"),
    ForeignKeyConstraint(["job_id", "attempt"], ["tasks.job_id", "tasks.attempt"]),
    CheckConstraint("credit >= 0 AND credit < 'Infinity'", name="credit_is_a_figure"),
    comment="The ledger. A row never changes, and goes only when its job is purged",
)

credit_totals = Table(
    "credit_totals",
    metadata,
    _key("owner", _enum(CreditOwner, "credit_owner")),
    _key("id", Integer),
    _required("total", Double),
    _required("recent", Double, comment="Credit a day, as of updated_at"),
    _required("updated_at", Moment),
    _required("purged", Double, default="0", comment="The part that is no longer in the ledger"),
    postgresql_with={"fillfactor": 70},
)

going_rates = Table(
    "going_rates",
    metadata,
    _key("batch_id", ForeignKey("batches.id")),
    _key("magnitude", SmallInteger),
    Column("number", BigInteger, Identity()),
    _required("app_id", Integer),
    *_average("rate"),
    Index("going_rates_by_app", "app_id", "number"),
    comment="Credited FLOPs for each declared one, for a batch's jobs of about one size",
)

usage = Table(
    "usage",
    metadata,
    _key("batch_id", Integer),
    _key("version_id", Integer),
    *(_required(name, BigInteger) for name in ("tasks", "valid")),
    *(_required(name, Double) for name in ("elapsed_time", "cpu_time", "credit")),
    *(Column(name, BigInteger) for name in ("peak_working_set", "peak_disk")),
    comment="Totals of the tasks that were reported and judged, purged ones too",
)

duty_runs = Table(
    "duty_runs",
    metadata,
    _key("name", Text),
    Column("ran_at", Moment, comment="The end of the last pass that worked"),
    Column("failed_at", Moment),
    Column("error", Text),
)

track_records = Table(
    "track_records",
    metadata,
    _key("host_id", ForeignKey("hosts.id")),
    _key("version_id", ForeignKey("versions.id")),
    *_average("pfc"),
    *_average("pace"),
    *_average("peak"),
    *_average("delay"),
    _required("start_failures", Integer, default="0", comment="In a row"),
    _required("quota_change", Integer, comment="Added to the project's daily quota"),
    _required("valid_streak", Integer),
    comment="How one host has done with one version. Pace is seconds for each estimated FLOP",
)

estimates = Table(
    "estimates",
    metadata,
    _key("batch_id", ForeignKey("batches.id")),
    _key("bucket", Text),
    _required("app_id", Integer),
    _required("declared", ARRAY(Double), comment="The needs of one of these jobs"),
    _required("is_proven", Boolean, comment="By valid tasks. Later batches start from here"),
    _required("scale", ARRAY(Double), comment="Needs over those declared. Empty if unknown"),
    _required("evidence", Text, comment="JSON"),
    Index("estimates_by_app", "app_id", "bucket", "batch_id"),
)

routes = Table(
    "routes",
    metadata,
    _key("app_id", Integer),
    _key("label", Text),
    Column("verdict", Text, comment="cpu or gpu"),
    _required("evidence", Text, comment="JSON"),
    _required("since", Moment, comment="It holds while this is the app's versions_changed_at"),
    comment="Whether the jobs with a label gain from a GPU",
)

tallies = Table(
    "tallies",
    metadata,
    _key("batch_id", Integer),
    _key("version_id", Integer),
    _key("host_id", Integer),
    _key("label", Text),
    _required("volunteer_id", Integer),
    Column("gpu_model", Text),
    *(_required(name, BigInteger) for name in ("valid", "invalid", "errors", "outgrown")),
    _required("seconds", Double, comment="Device-seconds, of all those tasks"),
    _required("elapsed_time", Double, comment="Of valid tasks, like the next five"),
    _required("core_time", Double, comment="Elapsed, times the CPUs, if CPU time was reported"),
    _required("cpu_time", Double),
    _required("flops", Double, comment="As declared"),
    _required("gpu_measured", Double, comment="The seconds for which utilisation was measured"),
    _required("gpu_busy", Double),
    *(Column(name, Double) for name in ("peak_memory", "memory_bound", "peak_disk", "disk_bound")),
    _required("updated_at", Moment),
    Index("tallies_by_version", "version_id"),
    postgresql_with={"fillfactor": 80},
    comment="What has come back. It outlasts the tasks",
)

gpu_days = Table(
    "gpu_days",
    metadata,
    _key("day", Date),
    _key("batch_id", Integer),
    _key("label", Text),
    _required("seconds", Double),
)

alarms = Table(
    "alarms",
    metadata,
    _id(),
    _required("kind", Text),
    _required("subject", Text),
    _required("message", Text),
    _required("raised_at", Moment),
    Column("cleared_at", Moment),
    _required("is_sent", Boolean, default="false", comment="Its last change, to the webhook"),
    Index(
        "one_alarm_in_force",
        "kind",
        "subject",
        unique=True,
        postgresql_where=text("cleared_at IS NULL"),
    ),
)

snapshots = Table(
    "snapshots",
    metadata,
    _key("name", Text),
    _required("content", Text, comment="JSON"),
    _required("taken_at", Moment),
    _required("seconds", Double, comment="That it took"),
    comment="Figures that take too long to work out for each page",
)

samples = Table(
    "samples",
    metadata,
    _key("taken_at", Moment),
    *(_required(name, BigInteger) for name in ("waiting", "running", "done", "failed", "hosts")),
    _required("flops", Double),
)

credit_days = Table(
    "credit_days",
    metadata,
    _key("owner", _enum(CreditOwner, "credit_owner")),
    _key("id", Integer),
    _key("day", Date),
    _required("total", Double),
    comment="For volunteers and teams, on the days that they earned",
)

scale_history = Table(
    "scale_history",
    metadata,
    _key("version_id", ForeignKey("versions.id")),
    _key("set_at", Moment),
    _required("scale", Double),
)
