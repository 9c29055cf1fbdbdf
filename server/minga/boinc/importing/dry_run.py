"""Reads the files, versions and jobs as an import would, to name what it would leave behind."""

from collections.abc import Mapping
from pathlib import Path

from minga.boinc.importing.app_settings import OldApp
from minga.boinc.importing.apps import signature_of
from minga.boinc.importing.documents import read_document
from minga.boinc.importing.files import downloads, fanned_out
from minga.boinc.importing.move import Reading
from minga.boinc.importing.old_jobs import JobReader
from minga.boinc.importing.source import words
from minga.db.states import JobState
from minga.errors import MingaError
from minga.files.blobs import blob_of
from minga.units import show_size


async def look_over(reading: Reading, apps: Mapping[int, OldApp], key: str) -> None:
    config, size = reading.config, sum(entry.stat().st_size for entry in downloads(reading))
    folder, url, fanout = (
        config.folder("download_dir", "download"),
        config.needed("download_url"),
        config.fanout,
    )
    for [stored] in await reading.source.rows(
        "SELECT xml_doc FROM app_version WHERE NOT deprecated"
    ):
        for name, info in read_document(words(stored)).infos.items():
            try:
                signature_of(
                    info, blob_of(folder / name).md5 if (folder / name).is_file() else None, key
                )
            except MingaError as error:
                reading.trouble("files that would make their versions deprecated", error)
    async for jobs in JobReader(reading, apps).pages():
        for job in jobs:
            size += sum(
                Path(path).stat().st_size for task in job.tasks for path in task.found.values()
            )
        infos = {
            n: i
            for job in jobs
            if job.state == JobState.OPEN
            for n, i in job.document.infos.items()
        }
        for name, info in infos.items():
            places = Path(fanned_out(str(folder), name, fanout)), folder / name
            if info.get("url", url).startswith(url) and not any(map(Path.is_file, places)):
                reading.trouble(
                    "inputs are not in the download folder, so their jobs would fail", name
                )
    reading.note_troubles()
    reading.report.notes.append(f"{show_size(size)} of files would be copied")
