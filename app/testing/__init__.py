"""Testing workflows with no server and no waiting: the stage for Python tests, and the suites of `callboard test`."""

from typing import TYPE_CHECKING

from callboard.lazy_names import importing_on_use

if TYPE_CHECKING:
    from callboard.testing.blocking import Stage as Stage
    from callboard.testing.blocking import StagedRun as StagedRun
    from callboard.testing.mocks import Mock as Mock
    from callboard.testing.stage import AsyncStage as AsyncStage
    from callboard.testing.stage import AsyncStagedRun as AsyncStagedRun
    from callboard.testing.stepped import Unfinished as Unfinished

# Imported on first use: pytest loads the plugin in every project that has Callboard installed.
_HOMES = {
    "AsyncStage": "stage",
    "AsyncStagedRun": "stage",
    "Mock": "mocks",
    "Stage": "blocking",
    "StagedRun": "blocking",
    "Unfinished": "stepped",
}

if not TYPE_CHECKING:
    __all__ = list(_HOMES)
    __getattr__ = importing_on_use(__name__, _HOMES)
