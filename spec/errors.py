"""The errors that users meet."""

from collections.abc import Iterable
from typing import Any, Self

from msgspec import Struct

from callboard.spec.wording import message_of


class CallboardError(Exception):
    """Anything Callboard reports on purpose. Its message is written for the user and needs no traceback."""


class Refused(CallboardError):
    """A call, document or input was turned down, and nothing was changed."""


class AlreadyStarted(Refused):
    """A run with that id exists."""


class NoSuchRun(Refused):
    """No run has that id, or it has been forgotten."""


class QueueFull(Refused):
    """The queue of a limit has no room for one more."""


class StoreFull(Refused):
    """The store has only enough room left for the runs that it has."""


class Unavailable(CallboardError):
    """No server or node answered."""


class Position(Struct, frozen=True, array_like=True, order=True):
    """A place in a source file, counted from 1."""

    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


class Problem(Struct, frozen=True):
    """One thing wrong with a document, and what to try."""

    position: Position
    message: str
    hint: str | None = None

    def __str__(self) -> str:
        return f"{self.position}: {self.message}" + (f"; {self.hint}" if self.hint else "")


class InvalidDocument(Refused):
    """Carries all of a document's problems, in the order of the file."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(set(problems), key=lambda problem: (problem.position, problem.message))
        super().__init__("\n".join(map(str, self.problems)))


class Origin(Struct, frozen=True, array_like=True):
    """The task in which an error began."""

    task: str
    position: Position


class WorkflowError(CallboardError):
    """An error that a workflow can catch, and that fails the run if none does."""

    def __init__(self, message: str = "", error_type: str | None = None, *, error_detail: Any = None) -> None:
        super().__init__(message)
        self.error_message = message
        self.error_type = error_type or type(self).__name__
        self.error_detail = error_detail
        self.origin: Origin | None = None

    def typed(self, cls: "type[WorkflowError] | None" = None) -> "WorkflowError":
        """The same error as that class or, by default, as the class that has its type's name."""
        cls = cls or _CLASSES.get(self.error_type, WorkflowError)
        error = cls(self.error_message, self.error_type, error_detail=self.error_detail)
        error.origin = self.origin
        return error

    @classmethod
    def of(cls, exception: BaseException) -> "Self | WorkflowError":
        """Any exception as a workflow sees it: under the name of its class."""
        if isinstance(exception, WorkflowError):
            return exception
        return cls(message_of(exception), type(exception).__name__)


class ActivityError(WorkflowError):
    """An activity failed. It has the type and message of the last attempt's error."""


class ChildError(WorkflowError):
    """A child did not complete. It has the child's own type and message."""


class EventDeliveryError(WorkflowError):
    """The run is not running, or its mailbox is full."""


class RequestTimeoutError(WorkflowError):
    """No reply came in time."""


class ReplyError(WorkflowError):
    """What was replied to is not a request."""


class NotDurableError(WorkflowError):
    """Workflow code did something that cannot be replayed."""


class Cancelled(BaseException):
    """Raised once in a workflow's code, at its current `await`, when its run is cancelled."""


_CLASSES = {cls.__name__: cls for cls in (EventDeliveryError, RequestTimeoutError, ReplyError, NotDurableError)}


class PermanentError(WorkflowError):
    """An activity's failure that another attempt cannot mend, such as bad input."""
