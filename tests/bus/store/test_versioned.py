"""The byte that gives a record's format."""

import pytest

from callboard.bus.store.versioned import without_version
from callboard.spec.errors import Refused


def test_a_record_of_a_later_format_is_refused_and_not_misread():
    assert without_version(b"\x01body", "the entry") == b"body"
    with pytest.raises(Refused, match="the entry is in format 2, which needs a newer release"):
        without_version(b"\x02body", "the entry")
