"""Runs one case of a suite, on a node of its own."""

import os
from contextlib import AsyncExitStack
from pathlib import Path

from msgspec import Struct, structs

from callboard.actors.behaviours.messages import ProgramRef
from callboard.actors.behaviours.world import Observer
from callboard.client.handle import Run
from callboard.client.results import Outcome, Publication
from callboard.client.run_options import RunOptions
from callboard.sources.files import Sources
from callboard.spec.errors import CallboardError
from callboard.spec.expressions import SURROUNDINGS
from callboard.spec.program.document import Document
from callboard.spec.program.refs import generated_run_id
from callboard.spec.values import codec
from callboard.spec.values.moments import as_datetime
from callboard.testing.checks import Ending, Mismatch
from callboard.testing.rewriting import Call, named_tasks, under_test, with_mocks
from callboard.testing.scripted_events import Script, Warn
from callboard.testing.stepped import SteppedNode, Unfinished
from callboard.testing.subjects import Subject
from callboard.testing.suites import Case


class Verdict(Struct, frozen=True):
    mismatches: list[Mismatch]
    ending: Ending | None = None


class _Rewriter:
    def __init__(self, case: Case, entry: Publication) -> None:
        self.unmet = {key for key, mock in case.mocks.items() if not mock.is_checked}
        self._case = case
        self._entry = ProgramRef(entry.digest)
        self._results = {key: mock.result for key, mock in case.mocks.items()}
        self._documents: dict[ProgramRef, Document] = {}

    def __call__(self, ref: ProgramRef, document: Document) -> Document:
        whole = structs.replace(ref, place="")
        if whole not in self._documents:
            self.unmet -= {(owner.name, task.label) for owner, task in named_tasks(document) if isinstance(task, Call)}
            document = with_mocks(document, self._results)
            if whole == self._entry:
                document = under_test(document, self._case.step_name, self._case.setup)
            self._documents[whole] = document
        return self._documents[whole]


async def run_case(
    case: Case, subject: Subject, observer: Observer, warn: Warn, timeout_sec: float | None, *, debug: bool
) -> Verdict:
    sources = Sources()
    sources.activities, sources.workflows = subject.activities, subject.workflows
    sources.publications = {Path(publication.digest): publication for publication in subject.publications}
    node = SteppedNode(sources, timeout_sec)
    async with AsyncExitStack() as stack:
        await node.start()
        stack.push_async_callback(node.halt)
        board = node.hosted.board
        # A twin is run, so that a workflow which calls itself gets the real one and not the one under test.
        [entry] = await board.definitions.put([structs.replace(subject.entry, name=f"{subject.entry.name} (test)")])
        rewriter = board.catalog.rewrite = _Rewriter(case, entry)
        node.hosted.node.observer = observer
        run_id = generated_run_id(subject.entry.name, entry.version, os.urandom(16).hex())
        try:
            run = await board.start(entry.ref, case.input, id=run_id, options=RunOptions(debug=debug))
            stack.callback(Script(case.events, run, node.clock, node.clock.now_us(), warn).stop)
            ending = await _ending(case, run, await node.ending_of(run_id, may_skip_time=True), node)
        except CallboardError as error:
            hint = _hint(error) if isinstance(error, Unfinished) else ""
            return Verdict([Mismatch(case.position, f"{error}{hint}")])
    SURROUNDINGS.set(ending)
    unmet = [
        Mismatch(mock.position, f"the run built no workflow {key[0]!r} with a task {key[1]!r} to mock")
        for key, mock in case.mocks.items()
        if key in rewriter.unmet
    ]
    return Verdict([*unmet, *case.checks.mismatches(ending)], ending)


def _hint(unfinished: Unfinished) -> str:
    if unfinished.lacks_code:
        return "\n  mock its task, or load it with --with FILE.py"
    return "\n  a case can send events, under 'events'" if unfinished.is_stuck else ""


async def _ending(case: Case, run: Run, outcome: Outcome, node: SteppedNode) -> Ending:
    now = as_datetime(node.clock.now_us())
    if outcome.failure is not None:
        context = None if case.step_name is None else (await run.status(variables=True)).variables
        return Ending(now, context, outcome.failure)
    ended = outcome.value(codec.decode)
    seen, message = ended["seen"], ended.get("terminate_message")
    if message is not None:
        seen = (seen if isinstance(seen, dict) else {"result": seen}) | {"terminate_message": message}
    return Ending(now, seen, None, message)
