"""The numbered commands of a Python run, and their comparison with its history when it is replayed."""

from pathlib import PurePath

from zlib_ng.zlib_ng import crc32

from callboard.actors.behaviours.code.actions import CommandKey
from callboard.actors.behaviours.world import Command, Fault, World
from callboard.spec.errors import Position
from callboard.spec.values.codec import Payload

_ADVICE = 'The source has changed since the run began. Restore it, or guard the change with ctx.patched("name").'
_OTHER_CAUSES = "\nIf it has not, the code reads a clock or random state, or loops over a set without sorted()."

_PATCH = "patch"
# Stored kind: the words for it, without and with the noun.
_WORDS = {
    "start": ("starts", "starts"),
    "call": ("calls", "calls activity"),
    "ask": ("asks a person", "asks a person"),
    "queue": ("queues", "queues activity"),
    "sleep": ("sleeps", "sleeps"),
    "receive": ("receives", "receives"),
    "emit": ("emits", "emits"),
    "request": ("requests", "requests"),
    "reply": ("replies to", "replies to"),
    "label": ("sets the label", "sets the label"),
    "child": ("starts the child", "starts the child"),
    "wait": ("waits for", "waits for"),
    "cancel": ("cancels", "cancels"),
    "continue": ("continues as new", "continues as new"),
    "return": ("returns", "returns"),
    "raise": ("raises", "raises"),
}
_AWAITED = {
    "call": "the activity {}",
    "ask": "an answer",
    "child": "the child {}",
    "sleep": "a timer",
    "emit": "a receipt for {!r}",
    "request": "a reply to {!r}",
    "wait": "{}",
}


def _told(command: Command, *, in_full: bool) -> str:
    verb = _WORDS[command.kind][in_full]
    return f"{verb} {command.target!r}" if command.target else verb


def in_words(kind: str, target: str) -> str:
    return _told(Command(kind, target), in_full=True)


def waited_for(key: CommandKey) -> str:
    return _AWAITED[key.kind].format(key.target)


class EndedHere(Fault):
    """The code goes on where its history has it fail. It has been mended, but the failure stands until a retry."""

    def __init__(self, reason: str, ending: Payload) -> None:
        super().__init__(reason, "changed_code")
        self.ending = ending


class Commands:
    __slots__ = ("_may_differ", "_patches", "_run_id", "_world", "count", "last_is_of_format_1")

    def __init__(self, run_id: str, world: World, count: int = 0) -> None:
        self.count = count
        self.last_is_of_format_1 = False
        """If so, values are read by the lenient rules of that format. This holds on live steps too, up to the next
        command: a replay could not tell them from old ones."""
        self._run_id = run_id
        self._world = world
        self._patches: dict[str, bool] = {}
        self._may_differ = False

    def issue(
        self,
        at: Position,
        kind: str,
        target: str = "",
        data: Payload = b"",
        seconds: float | None = None,
        output: Payload | None = None,
    ) -> Command:
        """Gives the command to carry out: on a replay the recorded one, whose duration or output holds."""
        self.count += kind != "start"
        command = Command(kind, target, crc32(data), seconds, output, sorts_sets=True)
        if self._world.recorded is None:
            self._world.note(command)
            self.last_is_of_format_1 = False
            return command
        recorded = self._next_recorded()
        if recorded is None:
            raise self._mismatch(at, _told(command, in_full=True), f"its history has no command {self.count} there")
        if (recorded.kind, recorded.target) != (kind, target):
            history = _told(recorded, in_full=recorded.kind != kind)
            raise self._other_than(recorded, at, _told(command, in_full=True), self.count, history)
        may_differ, self._may_differ = self._may_differ, False
        if recorded.digest != command.digest and not may_differ:
            history = f"command {self.count} in its history has other data"
            raise self._mismatch(at, _told(command, in_full=True), history, _OTHER_CAUSES)
        self.last_is_of_format_1 = not recorded.sorts_sets
        return recorded

    @property
    def next_is_of_format_1(self) -> bool:
        """Whether the next command is being replayed, and its data was written leniently and with sets unsorted."""
        for recorded in self._world.recorded or ():
            if isinstance(recorded, Command) and recorded.kind != _PATCH:
                return not recorded.sorts_sets
        return False

    def accept_other_data_once(self) -> None:
        self._may_differ = True

    def check_none_left(self, at: Position) -> None:
        """Call when a step's code has come to rest."""
        if (recorded := self._next_recorded()) is not None:
            raise self._other_than(recorded, at, "waits", self.count + 1, _told(recorded, in_full=True))

    def passed_over(self, at: Position, number: int, kind: str, target: str) -> Fault:
        """For a retry whose code does not ask for a command that has had its effect."""
        history = f"command {number} in its history {in_words(kind, target)}"
        return self._mismatch(at, "goes another way or gives other data", history, _OTHER_CAUSES)

    def patched(self, name: str) -> bool:
        if name not in self._patches:
            if self._world.recorded is None:
                self._world.note(Command(_PATCH, name))
                self._patches[name] = True
            else:
                self._pass_markers()
        return self._patches.setdefault(name, False)

    def _pass_markers(self) -> None:
        recorded = self._world.recorded
        while recorded and isinstance(marker := recorded[0], Command) and marker.kind == _PATCH:
            self._patches.setdefault(marker.target, True)
            recorded.popleft()

    def _next_recorded(self) -> Command | None:
        self._pass_markers()
        recorded = self._world.recorded
        command = recorded.popleft() if recorded else None
        return command if isinstance(command, Command) else None

    def _other_than(self, recorded: Command, at: Position, code: str, number: int, history: str) -> Fault:
        fault = self._mismatch(at, code, f"command {number} in its history {history}")
        return EndedHere(str(fault), recorded.output) if recorded.kind == "raise" and recorded.output else fault

    def _mismatch(self, at: Position, code: str, history: str, hint: str = "") -> Fault:
        place = f"{PurePath(at.file).name}:{at.line}"
        return Fault(f"{self._run_id} is parked: {place} {code}, but {history}.\n{_ADVICE}{hint}", "changed_code")
