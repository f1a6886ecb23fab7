"""What users may import."""

import pkgutil

import callboard
from callboard.listing import RunFilter


def test_each_public_name_is_found_in_its_home():
    assert [name for name in callboard.__all__ if not hasattr(callboard, name)] == []


def test_no_module_takes_the_place_of_a_public_name_once_it_is_imported():
    assert not {module.name for module in pkgutil.iter_modules(callboard.__path__)} & set(callboard.__all__)


def test_the_run_filter_has_two_public_homes():
    assert callboard.RunFilter is RunFilter
