"""Fills a throw-away project with made-up rows, by SQL, to the size of the largest real ones."""

from bench.serving import Served
from minga.protocol.resources import Resource
from minga.simulation.client import SimulatedClient
from minga.simulation.messages import Machine

PLATFORM = "x86_64-pc-linux-gnu"
BATCHES = 2000

# With H hosts, there are 0.3 H volunteers, 5 H jobs with two tasks each, and H jobs waiting. A
# fifth of the hosts are active. Volunteer 1 has 2% of all hosts, host 1 has 1% of the tasks, team 1
# has a sixth of the volunteers, and batch 1 has a fifth of the tasks and half of the waiting jobs.
_STATEMENTS = """
INSERT INTO teams (name, founder_id, is_open, description)
SELECT 'Team ' || n, n, true, repeat('We compute. ', 20) FROM generate_series(1, {H} / 50) n;

INSERT INTO volunteers (
    email, name, password_hash, account_key, weak_key, cpid, team, exported_since, shows_hosts
) SELECT 'v' || n || '@example.org', 'Volunteer ' || n, '', md5('a' || n), md5('w' || n),
    md5('c' || n), CASE WHEN n % 6 = 0 THEN 'Team 1' WHEN n % 2 = 0
        THEN 'Team ' || n % ({H} / 50) + 1 END,
    now(), true
FROM generate_series(2, {V}) n;

INSERT INTO hosts (volunteer_id, cpid, is_trusted, seqno, usable_disk, seen_at, refusal)
SELECT CASE WHEN n % 50 = 0 THEN 1 ELSE n % {V} + 1 END, md5('h' || n), false, 1, 1e11,
    now() - random() * interval '1 day' - CASE WHEN n <= {H} / 5 THEN '0 days'
        ELSE interval '99 days' END,
    (ARRAY['', '', '', 'memory', 'no_version', 'daily_quota'])[n % 6 + 1]
FROM generate_series(3, {H}) n;

INSERT INTO host_profiles SELECT n, profile || jsonb_build_object('name', 'box-' || n)
FROM generate_series(3, {H}) n JOIN host_profiles ON host_id = CASE WHEN n % 3 = 0 THEN 1 ELSE 2
    END;

INSERT INTO credit_totals (owner, id, total, recent, updated_at)
SELECT owner, n, 1e7 * random() ^ 8 + 1, 1e4 * random() ^ 8, now() - random() * interval '30 days'
FROM (VALUES (CAST('host' AS credit_owner), {H}), ('volunteer', {V}), ('team', {H} / 50), ('app',
    1), ('version', 20))
    kind(owner, count), generate_series(1, count) n;

INSERT INTO credit_days SELECT owner, id, current_date - n, total * (1 - n / 1000.0)
FROM credit_totals, generate_series(1, 999) n WHERE owner IN ('volunteer', 'team') AND id <= 100;

INSERT INTO batches (name, app_id, owner_id, inputs, outputs, optional_outputs, quorum,
    is_broadcast)
SELECT 'batch-' || n, 1, 1 + n % 2, '{{}}', '{{out}}', '{{}}', 2, false FROM generate_series(1,
    {B}) n;

INSERT INTO lanes (batch_id, bucket, terms, flops, memory, disk, deadline, is_open)
SELECT n, 'bench', '{{}}', 1e13, 2e8, 1e9, 259200, n = 1 OR n > {B} - 200 FROM generate_series(1,
    {B}) n;

INSERT INTO jobs (
    batch_id, lane_id, name, command_line, input_ids, flops, memory, disk, deadline, state,
    accepted_attempt, failure, end_rank, ended_at
) SELECT batch, batch, 'job' || n, '--seed ' || n, '{{}}', 1e13, 2e8, 1e9, 259200, state,
    CASE WHEN state = 'done' THEN 0 END, CASE WHEN state = 'failed' THEN 'too many errors' END,
    CASE WHEN state <> 'open' THEN row_number() OVER (PARTITION BY batch ORDER BY n) END,
    CASE WHEN state <> 'open' THEN now() - (5 * {H} - n) * interval '0.5 s' END
FROM (
    SELECT n, CAST(CASE WHEN n > 4.75 * {H} THEN 'open' WHEN n % 100 = 1 THEN 'failed'
        ELSE 'done' END
        AS job_state) AS state, CASE
        WHEN n <= {H} OR n > 5.5 * {H} THEN 1 WHEN n > 4.75 * {H} THEN {B} - n % 200
        ELSE 2 + CAST(floor((n - {H} - 1) / (3.75 * {H}) * ({B} - 1)) AS integer) END AS batch
    FROM generate_series(1, 6 * {H}) n
) numbered ORDER BY n;

UPDATE batches SET (total, done, failed, last_rank) = (jobs, done_jobs, failed_jobs, ended) FROM (
    SELECT batch_id, count(*) AS jobs, count(accepted_attempt) AS done_jobs,
        count(failure) AS failed_jobs, count(end_rank) AS ended FROM jobs GROUP BY 1
) counted WHERE id = batch_id;

INSERT INTO queue (job_id, position, lane_id, copies)
SELECT id, id, lane_id, 2 FROM jobs WHERE id > 5 * {H};

INSERT INTO tasks (
    job_id, attempt, sent_at, deadline_at, cpus, gpus, peak_flops, expected_time, turnaround,
    rated_flops, core_flops, memory_bound, disk_bound, host_id, volunteer_id, version_id, hardware,
    state, exit_status, reported_at, elapsed_time, cpu_time, peak_working_set, is_summed,
    reported_outputs, stderr
) SELECT id, attempt, COALESCE(ended_at, now()) - interval '1 hour', now() + interval '3 days', 1,
    0,
    4e9, 3600, 3600, 4e9, 4e9, 2e8, 1e9, host,
    CASE WHEN host % 50 = 0 OR host < 3 THEN 1 ELSE host % {V} + 1 END, {version}, 0,
    CAST(CASE state WHEN 'open' THEN 'running' WHEN 'done' THEN 'valid' ELSE 'error'
        END AS task_state),
    CAST(state = 'failed' AS integer), ended_at, 3000, 2990, 1e8, state <> 'open', '',
    CASE WHEN state = 'failed' THEN 'Traceback: it broke at step ' || id END
FROM jobs, generate_series(0, 1) attempt, LATERAL (
    SELECT CASE WHEN id % 50 = 2 AND attempt = 0 AND state <> 'open' THEN 1
        WHEN id % 50 = 2 THEN 51 ELSE (id * 2 + attempt) % ({H} / 5) + 3 END AS host
) chosen WHERE id <= 5 * {H} ON CONFLICT DO NOTHING;

INSERT INTO grants SELECT job_id, attempt, 27, 27, 3000, 4e9, 1, 1, 27, reported_at, NULL, true,
    'pfc'
FROM tasks WHERE state = 'valid';

INSERT INTO usage SELECT id, {version}, 2 * (done + failed), 2 * done, 6000.0 * (done + failed),
    5980.0 * (done + failed), 54 * done, 1e8
FROM batches WHERE done + failed > 0;

UPDATE versions SET pfc_samples = 9 * {H}, pfc_mean = 1 WHERE id = {version};

INSERT INTO track_records (host_id, version_id, quota_change, valid_streak, pace_samples, pace_mean)
SELECT n, {version}, 0, 20, 20, 3e-10 FROM generate_series(1, {H}) n;

INSERT INTO tallies SELECT n % {B} + 1, {version}, n % ({H} / 5 - 1) + 1, 'label', n % {V} + 1,
    NULL,
    9, 0, 1, 0, 3e4, 27e3, 27e3, 26e3, 9e13, 0, 0, 1e8, 2e8, 1e6, 1e9, now() - n * interval '1 s'
FROM generate_series(1, {H}) n ON CONFLICT DO NOTHING;

INSERT INTO samples SELECT now() - n * interval '1 minute', 1e6, 25e4, 6e6 - 120 * n, 0, 2e5, 1e15
FROM generate_series(1, 43200) n;

INSERT INTO audit (volunteer_id, what) SELECT 1, 'Submit jobs: ' || n FROM generate_series(1,
    {H} / 10) n;

INSERT INTO news (title, body, is_notice)
SELECT 'News ' || n, repeat('Some *words*. ', 100), true FROM generate_series(1, 500) n
"""


def fill(served: Served, hosts: int) -> None:
    """Its admin has hosts 1 and 2."""
    served.add_app("load", [PLATFORM, f"{PLATFORM}__cuda"], "inputs = []")
    for machine in (Machine(gpus={Resource.NVIDIA: 1}), Machine()):
        SimulatedClient(served.folder.settings.url, served.admin.weak_key, machine).call()
    version = "(SELECT min(id) FROM versions WHERE number > 0)"
    statements = _STATEMENTS.format(H=hosts, V=hosts * 3 // 10, B=BATCHES, version=version)
    served.execute(*statements.split(";\n"), "VACUUM ANALYZE", "CHECKPOINT")
