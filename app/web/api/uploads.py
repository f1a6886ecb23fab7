"""Reads a multipart form: its files, and the fields that describe them."""

from typing import Any

import msgspec
from aiohttp import BodyPartReader, web
from aiohttp.http import HttpProcessingError
from msgspec import Struct

from callboard.spec.errors import Refused
from callboard.spec.limits import UPLOAD_SIZE, VALUE_SIZE
from callboard.web.api.declaring import Object, check_size, parsed
from callboard.web.replies import Rejected

_MOST_PARTS = 1000
_CHUNK_BYTES = 256 * 1024
_FILE_FIELDS = ("file", "files", "files[]")


class Upload(Struct, frozen=True):
    data: bytes
    name: str
    content_type: str | None


def form_content(file_field: str) -> Object:
    """For OpenAPI."""
    file: Object = {"type": "string", "format": "binary"}
    fields: Object = {name: {"type": "string"} for name in ("name", "tags", "metadata", "ttl_days")}
    fields[file_field] = file if file_field == "file" else {"type": "array", "items": file}
    return {"multipart/form-data": {"schema": {"type": "object", "properties": fields, "required": [file_field]}}}


async def read_form(request: web.Request) -> tuple[list[Upload], Object]:
    """Gives at least one file, and those of `name`, `tags`, `metadata` and `ttl_days` that were sent."""
    if request.content_type != "multipart/form-data":
        raise Refused("the body must be multipart/form-data, with the document in a part named 'file'")
    check_size(request.content_length, VALUE_SIZE)
    uploads: list[Upload] = []
    fields: Object = {}
    try:
        reader, size = await request.multipart(), 0
        for _ in range(_MOST_PARTS + 1):
            if not isinstance(part := await reader.next(), BodyPartReader):
                break
            data = await _read(part, size)
            size += len(data)
            if part.name in _FILE_FIELDS:
                uploads.append(Upload(data, part.filename or "", part.headers.get("Content-Type")))
            elif data.strip():
                _take_field(fields, part.name, data)
        else:
            raise Rejected(413, f"a form may have at most {_MOST_PARTS:,} parts")
    except (ValueError, AssertionError, RuntimeError, HttpProcessingError, web.RequestPayloadError) as error:
        raise Refused(f"the multipart body cannot be read: {error}") from None
    if not uploads:
        raise Refused("the form has no part named 'file'")
    return uploads, fields


async def _read(part: BodyPartReader, size_before: int) -> bytes:
    data = bytearray()
    while not part.at_eof():
        data += await part.read_chunk(_CHUNK_BYTES)
        check_size(len(data), UPLOAD_SIZE, "an uploaded file")
        check_size(size_before + len(data), VALUE_SIZE)
    return bytes(data)


def _take_field(fields: dict[str, Any], name: str | None, data: bytes) -> None:
    if name == "name":
        fields[name] = data.decode()
    elif name in ("metadata", "ttl_days"):
        fields[name] = parsed(data, msgspec.json.decode, repr(name))
    elif name in ("tags", "tags[]") and data.lstrip().startswith(b"["):
        fields.setdefault("tags", []).extend(parsed(data, msgspec.json.decode, "'tags'"))
    elif name in ("tags", "tags[]"):
        fields.setdefault("tags", []).extend(tag.strip() for tag in data.decode().split(",") if tag.strip())
