"""Uploaded documents."""

import asyncio
from typing import Any
from urllib.parse import quote

from aiohttp import web
from msgspec import Struct, structs
from yarl import URL

from callboard.activities.http.client import open_client
from callboard.activities.steps.contents import type_by_ending
from callboard.activities.steps.documents import Documents
from callboard.spec.errors import Refused, WorkflowError
from callboard.web.api.declaring import PATIENCE_SEC, Count, Object, Paging, Routes, in_time
from callboard.web.api.uploads import Upload, form_content, read_form
from callboard.web.keys import BOARD, DOCUMENT_NEWS
from callboard.web.roles import needs

route = Routes("documents")


class Details(Struct):
    name: str | None = None
    tags: list[str] | None = None
    metadata: Object | None = None
    ttl_days: float | None = None


class Remote(Details, kw_only=True):
    url: str


class DocumentQuery(Paging):
    tag: str | None = None


class VersionQuery(Struct):
    version: Count | None = None


@route("POST /documents", 201, takes=form_content("file"), sets_own_deadline=True)
@needs("operator")
async def upload_document(request: web.Request) -> Object:
    """Store a file. Bytes that are stored already give their document, with `deduplicated` true."""
    uploads, fields = await read_form(request)
    return await _store(request, _only(uploads), fields)


@route("POST /documents/bulk-upload", 201, takes=form_content("files"), sets_own_deadline=True)
@needs("operator")
async def upload_documents(request: web.Request) -> list[Object]:
    """Store several files under their own names, in order, up to the first that is refused."""
    uploads, fields = await read_form(request)
    return [await _store(request, upload, fields | {"name": None}) for upload in uploads]


@route("POST /documents/from-url", 201, sets_own_deadline=True)
@needs("operator")
async def fetch_document(request: web.Request, body: Remote) -> Object:
    """Store what a URL gives. The rules for outbound calls apply."""
    try:
        async with asyncio.timeout(4 * PATIENCE_SEC), open_client() as client:
            data, content_type = await client.download(body.url)
    except WorkflowError as error:
        raise Refused(f"the document cannot be fetched: {error}") from None
    except TimeoutError:
        raise Refused(f"the document was not fetched within {4 * PATIENCE_SEC} s") from None
    fields = {name: value for name, value in structs.asdict(body).items() if name != "url" and value is not None}
    return await _store(request, Upload(data, URL(body.url).name or "download", content_type), fields)


@route("GET /documents")
@needs("viewer")
async def list_documents(request: web.Request, query: DocumentQuery) -> list[Object]:
    """Oldest first."""
    return (await _documents(request).listing(query.tag))[query.span]


@route("GET /documents/storage-usage")
@needs("viewer")
async def get_storage_usage(request: web.Request) -> dict[str, int]:
    """How many documents, versions and bytes are stored."""
    return await _documents(request).usage()


@route("GET /documents/{document_id}")
@needs("viewer")
async def get_document(request: web.Request, document_id: str) -> Object:
    """What is known of one document."""
    return _described(await _documents(request).get(document_id))


@route("PATCH /documents/{document_id}")
@needs("operator")
async def change_document(request: web.Request, document_id: str, body: Details) -> Object:
    """Replace the fields that are given. `ttl_days` counts from now."""
    return _described(await _documents(request).change(document_id, **structs.asdict(body)))


@route("DELETE /documents/{document_id}")
@needs("operator")
async def delete_document(request: web.Request, document_id: str) -> Object:
    """All its versions go. Its audit trail stays."""
    return _changed(request, await _documents(request).delete(document_id))


@route("GET /documents/{document_id}/download")
@needs("viewer")
async def download_document(request: web.Request, document_id: str, query: VersionQuery) -> web.Response:
    """The bytes of the newest version, or of `version`."""
    data, content_type, name = await _documents(request).download(document_id, query.version)
    disposition = f"attachment; filename*=UTF-8''{quote(name, safe='', errors='replace')}"
    return web.Response(body=data, content_type=content_type, headers={"Content-Disposition": disposition})


@route("GET /documents/{document_id}/audit")
@needs("viewer")
async def get_document_audit(request: web.Request, document_id: str) -> list[Object]:
    """What has happened to it, oldest first."""
    return await _documents(request).audit(document_id)


@route("POST /documents/{document_id}/versions", 201, takes=form_content("file"), sets_own_deadline=True)
@needs("operator")
async def add_document_version(request: web.Request, document_id: str) -> Object:
    """Store a file as the document's next version."""
    upload = _only((await read_form(request))[0])
    return _changed(request, await in_time(_documents(request).add_version(document_id, upload.data, _type_of(upload))))


def _documents(request: web.Request) -> Documents:
    return request.app[BOARD].documents


def _only(uploads: list[Upload]) -> Upload:
    if len(uploads) > 1:
        raise Refused(f"the form has {len(uploads)} files; send one, or use /documents/bulk-upload")
    return uploads[0]


def _type_of(upload: Upload) -> str | None:
    """The file's own ending still tells its type when the document is given another name."""
    return type_by_ending(upload.name) or upload.content_type


async def _store(request: web.Request, upload: Upload, fields: dict[str, Any]) -> Object:
    details: Object = fields | {"name": fields.get("name") or upload.name, "content_type": _type_of(upload)}
    document, deduplicated = await in_time(_documents(request).upload(upload.data, **details))
    return _changed(request, document | {"deduplicated": deduplicated})


def _changed(request: web.Request, document: Object) -> Object:
    request.app[DOCUMENT_NEWS].changed.set()
    return _described(document)


def _described(document: Object) -> Object:
    """Its fields stand both under `document`, where clients look after an upload, and beside it, as in a list."""
    return {"document": document, **document}
