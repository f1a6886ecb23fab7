"""What a partition knows of one run while it is in memory."""

from msgspec import Struct, structs

from callboard.actors.behaviours.messages import Outcome, Start
from callboard.actors.behaviours.run import Run
from callboard.actors.behaviours.world import NOBODY, Observer, World
from callboard.actors.runtime.mail import Resume
from callboard.actors.runtime.records import About, Entry, Parked, RunRecord
from callboard.actors.runtime.run_actor import RunActor, Step

_BYTES_PER_TASK = 16
"""What running a task again in a replay is reckoned to cost, in bytes of snapshot."""


class Filing(Struct, gc=False):
    """How a run lies in the store, as far as this node knows. Each write checks that it is still so."""

    revision: int = 0
    snapshot_serial: int = 0
    snapshot_bytes: int = 0
    first_entries: list[Entry] = []
    log_sequence: int = 0
    logged_serial: int = 0
    is_damaged: bool = False


class Slot:
    __slots__ = (
        *("about", "actor", "broken", "filing", "id", "kept", "lost_its_state", "outcome", "parked"),
        *("replay_cost", "serial", "steps", "used_at_us", "world"),
    )

    def __init__(self, run_id: str, world: World, record: RunRecord | None = None) -> None:
        self.id = run_id
        self.world = world
        self.filing = Filing()
        self.serial = 0 if record is None else record.serial
        self.about: About | None = None if record is None else record.about
        self.outcome: Outcome | None = None if record is None else record.outcome
        self.actor: RunActor | None = None
        self.parked: str | None = None
        self.kept: list[Entry] = []
        self.broken: str | None = None
        """Why it could not be rebuilt from the store."""
        self.lost_its_state = False
        """Whether it was parked in memory, and so has to be loaded again before it can resume."""
        self.replay_cost = 0
        """Of the entries since its snapshot, in bytes."""
        self.steps = 0
        self.used_at_us = 0
        if record is not None and record.snapshot is not None:
            self.actor = RunActor.spawn(run_id, world, record.snapshot)
            self.broken = self.actor.fault

    @property
    def run(self) -> Run | None:
        """The run, if it is running."""
        return None if self.actor is None or self.parked is not None else self.actor.run

    @property
    def exists(self) -> bool:
        return self.serial > 0 or self.broken is not None

    @property
    def wake_at_us(self) -> int | None:
        run = self.run
        return None if run is None else run.core.timers.next_due_us()

    def take(self, step: Step, observer: Observer = NOBODY) -> str | None:
        """Apply a message. Gives the reason if that faults, and then the run is gone from memory."""
        if type(step.message) is Start:
            self.outcome = None
            self.actor = RunActor.spawn(self.id, self.world, None)
        actor = self.actor
        if actor is None:
            return "its log does not begin with its start"
        actor.observer = observer
        actor.take(step)
        if actor.run is None:
            self.actor = None
            return actor.fault
        self.steps += 1
        self.replay_cost += step.tasks_run * _BYTES_PER_TASK
        if type(step.message) is Start:
            definition = self.world.definition(step.message.program)
            self.about = About(definition.program.name, definition.version, step.time_us)
        if actor.run.outcome is not None:
            assert self.about is not None
            self.about = structs.replace(self.about, ended_at_us=step.time_us)
            self.outcome, self.actor = actor.run.outcome, None
        return None

    def replay(self, entry: Entry, observer: Observer = NOBODY) -> None:
        self.serial = entry.serial
        if isinstance(entry.message, Parked):
            self.parked = entry.message.reason
        elif isinstance(entry.message, Resume):
            self.parked, self.kept = None, []
        elif self.parked is not None:
            self.kept.append(entry)
        elif self.broken is None:
            self.broken = self.take(Step(entry.message, entry.time_us, entry.serial, entry), observer)

    def record(self) -> RunRecord:
        """Only between the acknowledgement of its last step and its next one."""
        run = self.run
        return RunRecord(self.id, self.serial, self.about, None if run is None else run.snapshot(), self.outcome)
