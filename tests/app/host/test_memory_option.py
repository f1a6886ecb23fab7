import pytest

from callboard.host.node_settings import settings_of
from callboard.spec.errors import Refused

MB = 1024 * 1024


@pytest.mark.parametrize("given", ["1536MB", "1536m", " 1.5 GiB ", "1.5G", 1536 * MB, f"{1536 * MB}B"])
def test_memory_is_read_as_people_write_it(given):
    assert settings_of(memory=given).memory_bytes == 1536 * MB


def test_the_option_goes_before_the_variable(monkeypatch):
    monkeypatch.setenv("CALLBOARD_MEMORY", "1GB")

    assert [settings_of(memory=given).memory_bytes for given in (None, "64MB")] == [1024 * MB, 64 * MB]


@pytest.mark.parametrize(
    ("given", "cause"), [("512", "unit missing"), (0, "at least"), ("-1GB", "not a size"), ("1,5GB", "not a size")]
)
def test_a_size_that_is_unclear_or_too_small_is_refused(given, cause):
    with pytest.raises(Refused, match=f"--memory.*{cause}"):
        settings_of(memory=given)
