"""A run's snapshot."""

from callboard.actors.behaviours.batcher import StoredBatcher
from callboard.actors.behaviours.bulk.job import StoredBulkJob
from callboard.actors.behaviours.bulk.part import StoredBulkPart
from callboard.actors.behaviours.calls import Call, RunChild, id_of_child
from callboard.actors.behaviours.code.entity_state import StoredEntity
from callboard.actors.behaviours.code.script import StoredScript
from callboard.actors.behaviours.gate import StoredGate
from callboard.actors.behaviours.interpreter.stored import StoredInterpreter
from callboard.actors.behaviours.mailbox import Letter
from callboard.actors.behaviours.messages import Address, Asker
from callboard.actors.behaviours.post import CHILD_ENDED
from callboard.actors.behaviours.schedules.schedule import StoredSchedule
from callboard.actors.behaviours.schedules.schedule_index import StoredScheduleIndex
from callboard.actors.behaviours.ties import ChildLink
from callboard.spec.program.labels import Labels
from callboard.spec.values import codec
from callboard.spec.values.codec import Payload


class StoredRun(codec.Packed, array_like=True):
    incarnation: bytes
    parent: Address | None
    parent_waits: bool
    now_us: int
    counter: int
    letters: list[Letter]
    last_letter: int
    askers: list[tuple[Asker, int]]
    children: dict[int, str]
    calls: list[Call]
    queue: list[int]
    late: dict[int, Payload | None]
    cut_off: list[Call]
    is_dismissed: bool
    behaviour: (
        StoredInterpreter
        | StoredScript
        | StoredEntity
        | StoredGate
        | StoredBatcher
        | StoredSchedule
        | StoredScheduleIndex
        | StoredBulkJob
        | StoredBulkPart
    )
    rounds: dict[str, bool] = {}
    asking_runs: dict[str, str] = {}
    labels: Labels = {}


decode_run = codec.decoder(StoredRun)


def children_of(run: StoredRun) -> list[ChildLink]:
    children = [ChildLink(run_id, operation, CHILD_ENDED) for operation, run_id in run.children.items()]
    for call in run.calls:
        if isinstance(work := call.work, RunChild) and not work.detached:
            run_id = work.chosen_id or id_of_child(run.incarnation, work.name, call.operation, call.attempt)
            children.append(ChildLink(run_id, call.operation, call.attempt))
    return children
