"""Stand-ins for activities, for Python tests."""

import inspect
from collections.abc import Callable, Collection, Sequence
from copy import deepcopy
from functools import wraps
from typing import Any

from msgspec import structs

from callboard.activities.authoring.functions import activity, declaration
from callboard.spec.errors import Refused
from callboard.spec.program.activities import ASK, DELAY, LABEL, NOW, Activities, ActivityContext, ActivityType
from callboard.spec.wording import did_you_mean


class Mock:
    """Answers an activity's attempts, one answer each and then the last one again."""

    def __init__(
        self,
        name: str,
        answers: Sequence[Any],
        real: Callable[..., Any] | None,
        failed_assertions: list[AssertionError],
    ) -> None:
        self.name = name
        self.calls: list[dict[str, Any]] = []
        """The input of each attempt as JSON, oldest first."""
        self._answers = [_declared(name, answer, real) for answer in answers or [None]]
        self._attempts = 0
        self._failed_assertions = failed_assertions

    def __repr__(self) -> str:
        return f"Mock({self.name!r}, calls={self.calls!r})"

    async def execute(self, given: dict[str, Any], context: ActivityContext) -> Any:
        execute = self._answers[min(self._attempts, len(self._answers) - 1)].execute
        assert execute is not None
        self._attempts += 1
        self.calls.append(deepcopy(given))
        try:
            return await execute(given, context)
        except AssertionError as error:  # The workflow might catch it, and the test would pass.
            self._failed_assertions.append(error)
            raise


def _declared(name: str, answer: Any, real: Callable[..., Any] | None = None) -> ActivityType:
    """Each kind of answer becomes an activity, so that its input and result are treated as a real one's are."""

    is_error = issubclass(answer if isinstance(answer, type) else type(answer), BaseException)

    async def give(**_: Any) -> Any:
        if is_error:
            raise answer
        return answer

    def call(**fields: Any) -> Any:
        return answer(**(defaults | fields))

    async def call_async(**fields: Any) -> Any:
        return await call(**fields)

    function: Callable[..., Any]
    if is_error or not callable(answer):
        function = give
    elif real is None and (inspect.isfunction(answer) or inspect.ismethod(answer)):
        function = answer
    else:
        defaults = {} if real is None else _defaults_for(answer, real)
        function = call_async if inspect.iscoroutinefunction(answer) else call
    # A wrapper has the parameters and the annotations of what it wraps.
    return declaration(activity(name=name)(function if real is None else wraps(real, updated=())(function)))


def _defaults_for(answer: Callable[..., Any], real: Callable[..., Any]) -> dict[str, Any]:
    """The real function's, for the parameters that the answer cannot do without."""
    try:
        needed = [name for name, each in inspect.signature(answer).parameters.items() if each.default is each.empty]
    except ValueError:  # Some built-in functions have no signature.
        return {}
    parameters = inspect.signature(real).parameters.values()
    return {each.name: each.default for each in parameters if each.name in needed and each.default is not each.empty}


class MockedActivities(dict[str, ActivityType]):
    """Mocks are laid over the activities as they are looked up, so loading the real one later does not undo them."""

    def __init__(self, real: Activities) -> None:
        super().__init__(real)
        self.failed_assertions: list[AssertionError] = []
        self._mocks: dict[str, Mock] = {}
        self._placeholders: dict[str, ActivityType] = {}

    def get(self, name: str, default: Any = None, /) -> Any:
        declared = super().get(name, default)
        return structs.replace(declared, execute=self._mocks[name].execute) if name in self._mocks else declared

    def mock(self, target: str | Callable[..., Any], answers: Sequence[Any]) -> Mock:
        name = target if isinstance(target, str) else declaration(target).name
        if name == ASK:
            raise Refused(f"{name} cannot be mocked; give the answer with run.answer(...)")
        if name in (DELAY, NOW):
            raise Refused(f"{name} cannot be mocked, and need not be: it follows the stage's clock")
        if name == LABEL:
            raise Refused(f"{name} cannot be mocked, and need not be: it changes only the run")
        real = None if isinstance(target, str) else target
        mock = self._mocks[name] = Mock(name, answers, real, self.failed_assertions)
        if real is not None:
            self[name] = declaration(real)
        elif name not in self:
            self[name] = self._placeholders[name] = _declared(name, None)
        return mock

    def refuse_misspelled(self, used: Collection[str]) -> None:
        """The real activity would run in place of a misspelled mock."""
        for name, placeholder in self._placeholders.items():
            is_unused = self[name] is placeholder and name not in used
            if is_unused and (hint := did_you_mean(name, self.keys() - self._mocks.keys(), 0.8)):
                raise Refused(f"{name!r} is mocked, but there is no such activity; {hint}")
