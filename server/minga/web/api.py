"""The HTTP API, which the commands and the SDK use. Every route takes a token."""

from fastapi import APIRouter, Depends

from minga.web import access, apps, auth, batches, files, oversight, reports

router = APIRouter(prefix="/api", dependencies=[Depends(auth.caller)])
router.include_router(files.router, tags=["files"])
router.include_router(batches.router, tags=["batches"])
router.include_router(apps.router, tags=["apps"])
router.include_router(access.router, tags=["access"])
router.include_router(reports.router, tags=["reports"])
router.include_router(oversight.router, tags=["admin"], dependencies=[Depends(auth.admin)])
