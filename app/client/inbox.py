"""What runs ask of people, in every language, and the answers: `board.inbox`."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any, Literal, get_args

from msgspec import Struct

from callboard.activities.common.entries import in_portions
from callboard.actors.behaviours.asking import asked_of
from callboard.actors.behaviours.description import Wait
from callboard.client.calls import payload_of
from callboard.client.handle import Run
from callboard.client.history import HistoryItem
from callboard.client.index.order import Cursor
from callboard.client.listing import Listing, RunFilter
from callboard.client.results import RunStatus
from callboard.spec.errors import EventDeliveryError, NoSuchRun, Refused, WorkflowError
from callboard.spec.program.callers import CALLER, Forbidden, acting_as, login_name
from callboard.spec.values import codec
from callboard.spec.values.json_form import json_text
from callboard.spec.values.json_payload import json_of

Kind = Literal["ask", "approval", "form", "agent"]
"""The last three are those of the steps language."""

KINDS: tuple[Kind, ...] = get_args(Kind)
ASKING = RunFilter(asks=KINDS)

ANSWERED_BY = "answered_by"
"""A field of this name is not asked for, but filled in."""

_BOOKMARK = re.compile(r"([0-9]{1,18})-(.+)", re.DOTALL)
_PAGES_SEARCHED = 10
_ANSWER_SHOWN = 300


class WrongAnswer(Refused):
    """It does not fit the question, which goes on waiting."""


class NotAsked(Refused):
    """The question does not wait for an answer, or no longer does."""


class Question(Struct, frozen=True, kw_only=True):
    """What a run asks of a person, while it waits in the inbox."""

    run_id: str
    id: str
    """No other question has it, so an answer that names it is never taken for the answer to a later one."""
    kind: Kind
    workflow: str | None
    step: str
    """Its task's name or, in the steps language, its step's id."""
    title: str
    details: Any
    fields: dict[str, Any]
    """The JSON Schema of its answer."""
    assignee: str | None
    asked_at: datetime
    expires_at: datetime | None


class InboxPage(Struct, frozen=True):
    questions: list[Question]
    total: int
    """Of the runs that wait for a person, on all pages."""
    after: str | None
    """What to ask for to get the next page; None if this is the last."""


def asking_the_caller() -> RunFilter:
    """The runs with a question that the caller may see."""
    if (caller := CALLER.get()) is None or caller.has("viewer"):
        return ASKING
    assigned = map(asked_of, (None, caller.name, *caller.groups))
    return RunFilter(asks=(*(kind for kind in KINDS if kind != "ask"), *assigned))


def _may_see(question: Question) -> bool:
    return (caller := CALLER.get()) is None or caller.has("viewer") or caller.may_answer(question.assignee)


def _without_name(fields: dict[str, Any]) -> dict[str, Any]:
    """The schema less ANSWERED_BY, which may lie in the definition that a class's schema refers to."""
    if (name := _definition_in(fields)) is not None:
        return fields | {"$defs": fields["$defs"] | {name: _without_name(fields["$defs"][name])}}
    if ANSWERED_BY not in (properties := fields.get("properties", {})):
        return fields
    required = [name for name in fields.get("required", ()) if name != ANSWERED_BY]
    return fields | {"properties": {k: v for k, v in properties.items() if k != ANSWERED_BY}, "required": required}


def _definition_in(fields: dict[str, Any]) -> str | None:
    name: str = fields.get("$ref", "").removeprefix("#/$defs/")
    return name if isinstance(fields.get("$defs", {}).get(name), dict) else None


def questions_in(status: RunStatus) -> list[Question]:
    return [question for wait in status.waiting if (question := question_in(status, wait)) is not None]


def question_in(status: RunStatus, wait: Wait) -> Question | None:
    if (asks := wait.asks) is None or asks["kind"] not in KINDS:
        return None
    title, details, fields = _wording_of(asks)
    return Question(
        run_id=status.id,
        id=asks["question_id"],
        kind=asks["kind"],
        workflow=status.workflow,
        step=asks.get("step_id", wait.task),
        title=title,
        details=details,
        fields=fields,
        assignee=asks.get("assignee"),
        asked_at=wait.since,
        expires_at=wait.until,
    )


def _wording_of(asks: dict[str, Any]) -> tuple[str, Any, dict[str, Any]]:
    def schema(**properties: Any) -> dict[str, Any]:
        return {"type": "object", "properties": properties, "required": [next(iter(properties))]}

    match asks["kind"]:
        case "approval":
            return asks["comment"], asks["request_payload"], schema(approved={"type": "boolean"}, comment={})
        case "form":
            keys = list(dict.fromkeys(asks["expected_keys"]))
            return "", None, {"type": "object", "properties": {key: {} for key in keys}, "required": keys}
        case "agent":
            return asks["question"], asks["context"], schema(input={})
    return asks["title"], asks["details"], _without_name(asks["fields"])


class Inbox:
    def __init__(self, listing: Listing, run: Callable[[str], Run]) -> None:
        self._listing = listing
        self._run = run

    async def page(self, *, after: str = "", limit: int | None = None, fresh: bool = True) -> InboxPage:
        """The questions of up to `limit` runs, from the oldest run on.

        A page goes on from the last run of the one before, so it keeps its runs while those are answered.
        """
        if (bookmark := _BOOKMARK.fullmatch(after)) is None and after:
            raise Refused(f"{after!r} does not mark a page of the inbox; give what the last page came with")
        if limit is not None and limit < 1:
            raise Refused("limit must be at least 1")
        cursor = bookmark and Cursor(int(bookmark[1]), bookmark[2])
        runs = await self._listing.oldest(asking_the_caller(), limit=limit, after=cursor, fresh=fresh)
        found = await in_portions(self._of_run_if_any(place.id) for place in runs.places)
        onward = "{}-{}".format(*runs.places[-1]) if runs.has_more else None
        return InboxPage([question for some in found for question in some], runs.total, onward)

    async def of_run(self, run_id: str) -> list[Question]:
        return list(filter(_may_see, questions_in(await self._run(run_id).status())))

    async def question(self, run_id: str, question_id: str | None = None) -> Question:
        """With no id, the only one that the run asks. Raises NotAsked, which says what became of it."""
        return (await self._find(run_id, question_id))[0]

    async def answer(self, run_id: str, question_id: str | None, answer: Any, *, by: str | None = None) -> None:
        """Returns once the run has taken it. Raises WrongAnswer, or NotAsked as `question` does.

        `by`, or else the caller's name, goes into the run's history, and is told to whoever answers too late.
        """
        caller = CALLER.get()
        if by is not None and (caller is None or by != caller.name):
            if caller is not None and not caller.has("admin"):
                raise Forbidden("only an admin may answer in another's name")
            with acting_as(by):
                return await self.answer(run_id, question_id, answer)
        question, address = await self._find(run_id, question_id)
        if caller is not None and not caller.may_answer(question.assignee):
            raise _for_another(question)
        by = caller.name if caller else None
        if (
            question.kind == "ask"
            and question.fields != address["fields"]
            and isinstance(answer := _plain(answer), dict)
        ):
            answer = answer | {ANSWERED_BY: by or login_name()}
        if question.kind == "ask":  # The run checks it too, but then the mistake stays in its history.
            from callboard.spec.values.answers import flaws_in_answer

            if (flaws := flaws_in_answer(address["fields"], json_of(payload_of("the answer", answer)))) is not None:
                raise WrongAnswer(f"the answer does not fit: {flaws}")
        metadata = {"question_id": question.id, "step_id": address.get("step_id"), "answered_by": by}
        metadata = {name: value for name, value in metadata.items() if value is not None}
        try:
            await self._run(run_id).request(address["event_type"], answer, topic=address["topic"], metadata=metadata)
        except WorkflowError as error:
            code = error.error_detail.get("code") if isinstance(error.error_detail, dict) else None
            if code == 400:
                raise WrongAnswer(f"the answer does not fit: {error.error_message}") from None
            if code != 409 and not isinstance(error, EventDeliveryError):
                raise
            raise NotAsked(await self._decision_on(run_id, question.id) or error.error_message) from None

    async def _find(self, run_id: str, question_id: str | None) -> tuple[Question, dict[str, Any]]:
        status = await self._run(run_id).status()
        found = [
            (question, wait.asks)
            for wait in status.waiting
            if wait.asks and question_id in (None, wait.asks.get("question_id"))
            if (question := question_in(status, wait))
        ]
        if len(found) == 1:
            if not _may_see(found[0][0]):
                raise _for_another(found[0][0])
            return found[0]
        if found:
            raise Refused(f"the run {run_id!r} asks {len(found)} questions; give the id of one")
        if question_id is not None and (decision := await self._decision_on(run_id, question_id)) is not None:
            raise NotAsked(decision)
        if status.state != "running":
            raise NotAsked(f"the run {run_id!r} is {status.state}, and takes no answer")
        what = "has no question waiting" if question_id is None else "does not ask that question, or no longer does"
        raise NotAsked(f"the run {run_id!r} {what}")

    async def _of_run_if_any(self, run_id: str) -> list[Question]:
        with suppress(NoSuchRun):
            return await self.of_run(run_id)
        return []

    async def _decision_on(self, run_id: str, question_id: str) -> str | None:
        """Who answered it and how, if that is in the recent history."""
        before = None
        for _ in range(_PAGES_SEARCHED):
            page = await self._run(run_id).history_page(before=before)
            refused = {item.event["event_id"] for item in page.items if item.event and item.kind == "unconsumed"}
            for item in page.items:
                if item.kind == "event_received" and item.event and item.event["event_id"] not in refused:
                    metadata = item.event["metadata"]
                    if isinstance(metadata, dict) and metadata.get("question_id") == question_id:
                        return _decision_in(item, item.event)
            if (before := page.before) is None:
                break
        return None


def _plain(answer: Any) -> Any:
    return codec.decode_to_pass_on(payload_of("the answer", answer))


def _for_another(question: Question) -> Forbidden:
    return Forbidden(f"that question is for {question.assignee or 'an approver'}")


def _decision_in(item: HistoryItem, event: dict[str, Any]) -> str:
    who, data = event["metadata"].get("answered_by") or "somebody", event["data"]
    verb = "answered"
    if event["topic"] == "approval":
        verb, data = "approved" if data["approved"] else "rejected", data.get("comment")
    elif event["topic"] == "agent":
        data = data["input"]
    text = "" if data is None else f": {json_text(data)}"
    shown = text if len(text) <= _ANSWER_SHOWN else f"{text[:_ANSWER_SHOWN]}..."
    return f"this answer was not taken, because {who} {verb} that at {item.at:%F %T} UTC{shown}"
