"""The parameters that routes share."""

from typing import Annotated

from fastapi import Path, Query

from minga.units import GB, MB

MAX_FORM_SIZE = 1 * MB
MAX_JSON_SIZE = 16 * MB
MAX_STREAM_SIZE = 64 * GB

After = Annotated[
    int, Query(ge=0, lt=2**63, description="The cursor of the page before's last entry")
]
AfterId = Annotated[
    int, Query(ge=0, lt=2**31 - 1, description="The id of the page before's last entry")
]
Limit = Annotated[int, Query(ge=1, le=1000)]
AnyName = Annotated[str, Query(max_length=500, pattern=r"^[^\x00]*$")]
Id = Annotated[int, Path(ge=1, lt=2**31)]
JobId = Annotated[int, Path(ge=1, lt=10**18)]
Attempt = Annotated[int, Path(ge=0, lt=10**4)]
PlainPath = Annotated[str, Path(pattern=r"^[^\x00]*$")]
