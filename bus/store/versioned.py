"""Records that begin with one byte for the version of their format: state, secrets, tables, documents and the audit."""

from callboard.spec.errors import Refused

FORMAT = b"\x01"


def without_version(data: bytes, what: str) -> memoryview:
    """Raises Refused for a format that this release does not know."""
    if not data.startswith(FORMAT):
        raise Refused(f"{what} is in format {int.from_bytes(data[:1])}, which needs a newer release of Callboard")
    return memoryview(data)[1:]
