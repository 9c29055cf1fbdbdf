"""Arguments that name a batch or an app, which the shell can complete."""

from collections.abc import Callable, Iterable
from typing import Annotated

import typer

from minga.errors import MingaError
from minga.sdk.project import Project


def _completing(names: Callable[[Project], Iterable[str]]) -> Callable[[str], list[str]]:
    def complete(incomplete: str) -> list[str]:
        try:
            return sorted({name for name in names(Project()) if name.startswith(incomplete)})
        except MingaError, OSError:
            return []

    return complete


_batches = _completing(lambda project: (batch.name for batch in project.status().batches))
_apps = _completing(lambda project: (version.app for version in project.versions()))

BatchName = Annotated[str, typer.Argument(autocompletion=_batches)]
AnyBatch = Annotated[str | None, typer.Argument(autocompletion=_batches)]
AppName = Annotated[str, typer.Argument(autocompletion=_apps)]
AnyApp = Annotated[str | None, typer.Argument(autocompletion=_apps)]
