"""Moves the jobs that BOINC has not finished with, a page at a time."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from sqlalchemy import insert, text

from minga.accounts import volunteers
from minga.accounts.hosts import save_profiles
from minga.apps.templates import job_settings
from minga.boinc.descriptions import remote_file
from minga.boinc.importing.app_settings import OldApp
from minga.boinc.importing.apps import Versions
from minga.boinc.importing.batches import Batches, NewBatch
from minga.boinc.importing.documents import is_set, unescaped
from minga.boinc.importing.hosts import profile_of
from minga.boinc.importing.job_rows import JobRows
from minga.boinc.importing.move import Move
from minga.boinc.importing.old_jobs import JobReader, OldJob, Workunit
from minga.boinc.importing.source import words
from minga.boinc.importing.task_rows import TaskRows
from minga.db import tables
from minga.db.states import JobState
from minga.files import store
from minga.files.staging import find_staged, keep_staged
from minga.jobs.lanes import Needs, Terms
from minga.jobs.spec import remote_blob
from minga.jobs.store import open_lanes

_SUM_UP = [
    """INSERT INTO inputs SELECT file_id, batch_id, count(*) FROM jobs, unnest(input_ids) file_id
    GROUP BY 1, 2""",
    "DELETE FROM loose_files WHERE file_id IN (SELECT file_id FROM inputs)",
    # What these tasks earned is part of the totals already.
    """INSERT INTO credit_totals (owner, id, total, recent, updated_at, purged)
    SELECT CAST(owner AS credit_owner), owners.id, 0, 0, now(), -sum(credit)
    FROM grants JOIN tasks USING (job_id, attempt) JOIN versions ON versions.id = version_id,
        LATERAL (VALUES ('host', host_id), ('volunteer', volunteer_id), ('app', app_id))
        owners(owner, id)
    GROUP BY 1, 2
    ON CONFLICT (owner, id) DO UPDATE SET purged = credit_totals.purged + excluded.purged""",
    "UPDATE credit_totals SET total = -purged, purged = 0 WHERE total = 0",
]


@lru_cache(10_000)
def _terms(*given: Any) -> str:
    priority, size_class, version, keywords, target, copied, gzipped = given
    numbers = {"priority": priority, "size_class": size_class, "app_version_num": version}
    ids = tuple(sorted({int(word) for word in re.findall(rb"[0-9]{1,9}", keywords or b"")}))
    settings = job_settings(numbers) | dict(target)
    return Terms(**settings, keywords=ids, copied=copied, gzipped=gzipped).text()


def _needs(row: Workunit) -> Needs:
    figures = row.rsc_fpops_est, row.rsc_memory_bound, row.rsc_disk_bound
    flops, memory, disk = (min(max(figure, 10_000), 1e24) for figure in figures)
    return Needs(flops, memory, disk, max(row.delay_bound, 1))


class JobMover:
    def __init__(
        self, move: Move, apps: Mapping[int, OldApp], versions: Versions, admin: int
    ) -> None:
        self._move, self._versions = move, versions
        self._reader, self._batches = JobReader(move, apps), Batches(move, apps, admin)
        self._download_url = move.config.needed("download_url")
        self._nobody: dict[str, Any] = {}

    async def run(self) -> None:
        await self._batches.start()
        async for jobs in self._reader.pages():
            await self._move_page(jobs)
        await self._batches.finish(self._reader.gone)
        for statement in _SUM_UP:
            await self._move.connection.execute(text(statement))

    async def _move_page(self, jobs: Sequence[OldJob]) -> None:
        inputs = await self._input_ids(jobs)

        by_batch: dict[int, tuple[NewBatch, list[tuple[OldJob, tuple[Needs, str]]]]] = {}
        for job in (job for job in jobs if job.row.id in inputs):
            row = job.row
            batch = await self._batches.batch_for(row.appid, row.batch, job.shape)
            size_class = row.size_class if job.app.manifest.size_classes > 1 else -1
            terms = _terms(
                *(row.priority, size_class, row.app_version_num, row.keywords),
                *(job.target, job.copied, job.outputs.gzipped),
            )
            by_batch.setdefault(batch.id, (batch, []))[1].append((job, (_needs(row), terms)))
            if job.accepted and not job.accepted.result.owner:
                job.accepted.result = job.accepted.result._replace(**await self._ownerless())
        rows = JobRows(self._move, TaskRows(self._move, self._versions))
        for batch, members in by_batch.values():
            wanted = list({demand for _, demand in members})
            lanes = dict(
                zip(wanted, await open_lanes(self._move.connection, batch.id, wanted), strict=True)
            )
            for job, demand in members:
                rows.add(job, batch, lanes[demand], demand[0], inputs[job.row.id])
        await rows.write()

    async def _input_ids(self, jobs: Sequence[OldJob]) -> dict[int, list[int]]:
        """By job. One with no entry stays behind."""
        move, connection = self._move, self._move.connection
        infos = {name: info for job in jobs for name, info in job.document.infos.items()}
        ids = {
            name: found[0] for name, found in (await find_staged(connection, None, infos)).items()
        }
        kept = [
            name
            for name in ids
            if is_set(infos[name], "no_delete") or is_set(infos[name], "sticky")
        ]
        await keep_staged(connection, None, kept)
        remote, lost = {}, set()
        for name in infos.keys() - ids:
            url = unescaped(infos[name].get("url") or infos[name].get("download_url", ""))
            try:
                size = float(infos[name].get("nbytes") or 0)
                remote[name] = remote_blob(remote_file(url, size, infos[name].get("md5_cksum", "")))
            except ValueError:
                continue
            if url.startswith(self._download_url):
                lost.add(name)
        found = await store.record_remote(connection, set(remote.values()))
        ids |= {name: found[blob.sha256][0] for name, blob in remote.items()}
        by_job = {}
        for job in jobs:
            names = [reference.get("file_name", "") for reference in job.document.references]
            if not all(map(ids.__contains__, names)):
                move.trouble(
                    "jobs with an input that has no address stay behind", words(job.row.name)
                )
                continue
            by_job[job.row.id] = [ids[name] for name in names]
            if job.state == JobState.OPEN and not lost.isdisjoint(names):
                move.trouble(
                    "jobs lack an input in the download folder, and fail if they have no task",
                    words(job.row.name),
                )
                if not job.tasks:
                    job.state, job.failure = JobState.FAILED, "an input was missing at the import"
        return by_job

    async def _ownerless(self) -> dict[str, Any]:
        """An erased account's host, for accepted results whose own is gone."""
        connection, now = self._move.connection, self._move.now
        if not self._nobody:
            who = await volunteers.create(connection, "erased hosts", "Erased", "", now)
            assert who
            await volunteers.change(connection, who.id, erased_at=now)
            new = insert(tables.hosts).values(volunteer_id=who.id, cpid="", is_trusted=False)
            host_id = (await connection.execute(new.returning(tables.hosts.c.id))).scalar_one()
            await save_profiles(connection, {host_id: profile_of("", "", "")})
            self._nobody = {"owner": who.id, "hostid": host_id}
        return self._nobody
