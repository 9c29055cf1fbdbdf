"""The HTTP API, which the commands and the SDK use. Every route takes a token."""

from fastapi import APIRouter, Depends

from minga.web.api import access, apps, audit, auth, batches, files, oversight, reports
from minga.web.parameters import MAX_JSON_SIZE

_AUDITED = Depends(audit.audited, scope="function")

router = APIRouter(prefix="/api", dependencies=[Depends(auth.caller)], max_body_size=MAX_JSON_SIZE)
router.include_router(files.router, tags=["files"])
router.include_router(batches.router, tags=["batches"], dependencies=[_AUDITED])
router.include_router(apps.router, tags=["apps"], dependencies=[_AUDITED])
router.include_router(access.router, tags=["access"], dependencies=[_AUDITED])
router.include_router(reports.router, tags=["reports"])
router.include_router(
    oversight.router, tags=["admin"], dependencies=[Depends(auth.admin), _AUDITED]
)
