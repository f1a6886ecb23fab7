"""Callboard: a durable, event-driven workflow engine on NATS JetStream."""

from typing import TYPE_CHECKING

from callboard.lazy_names import importing_on_use

if TYPE_CHECKING:
    from callboard.activities.authoring.functions import Activity as Activity
    from callboard.activities.authoring.functions import activity as activity
    from callboard.activities.authoring.retry import Retry as Retry
    from callboard.actors.behaviours.code.context import Context as Context
    from callboard.actors.behaviours.code.futures import Branch as Branch
    from callboard.actors.behaviours.code.futures import Child as Child
    from callboard.actors.behaviours.code.futures import Future as Future
    from callboard.actors.runtime.protocol.status import RunStatus as RunStatus
    from callboard.actors.runtime.protocol.status import RunSummary as RunSummary
    from callboard.client.board import Board as Board
    from callboard.client.bulk.jobs import BulkReport as BulkReport
    from callboard.client.checking.reports import ReplayReport as ReplayReport
    from callboard.client.dead_letters import DeadLetter as DeadLetter
    from callboard.client.handle import Run as Run
    from callboard.client.history import HistoryItem as HistoryItem
    from callboard.client.inbox import NotAsked as NotAsked
    from callboard.client.inbox import Question as Question
    from callboard.client.inbox import WrongAnswer as WrongAnswer
    from callboard.client.listing import RunFilter as RunFilter
    from callboard.client.results import Outcome as Outcome
    from callboard.client.run_options import RunOptions as RunOptions
    from callboard.client.scheduling.schedules import NoSuchSchedule as NoSuchSchedule
    from callboard.client.scheduling.schedules import ScheduleExists as ScheduleExists
    from callboard.client.scheduling.views import Schedule as Schedule
    from callboard.client.triggers.statuses import TriggerStatus as TriggerStatus
    from callboard.client.upgrades import UpgradeReport as UpgradeReport
    from callboard.host.blocking import SyncBoard as SyncBoard
    from callboard.host.blocking import SyncRun as SyncRun
    from callboard.host.blocking import connect_sync as connect_sync
    from callboard.host.connecting import connect as connect
    from callboard.host.hosting import memory as memory
    from callboard.serving import serve as serve
    from callboard.spec.errors import ActivityError as ActivityError
    from callboard.spec.errors import AlreadyStarted as AlreadyStarted
    from callboard.spec.errors import CallboardError as CallboardError
    from callboard.spec.errors import Cancelled as Cancelled
    from callboard.spec.errors import ChildError as ChildError
    from callboard.spec.errors import EventDeliveryError as EventDeliveryError
    from callboard.spec.errors import InvalidDocument as InvalidDocument
    from callboard.spec.errors import NoSuchRun as NoSuchRun
    from callboard.spec.errors import NotDurableError as NotDurableError
    from callboard.spec.errors import PermanentError as PermanentError
    from callboard.spec.errors import QueueFull as QueueFull
    from callboard.spec.errors import Refused as Refused
    from callboard.spec.errors import ReplyError as ReplyError
    from callboard.spec.errors import RequestTimeoutError as RequestTimeoutError
    from callboard.spec.errors import StoreFull as StoreFull
    from callboard.spec.errors import Unavailable as Unavailable
    from callboard.spec.errors import WorkflowError as WorkflowError
    from callboard.spec.program.callers import acting_as as acting_as
    from callboard.spec.program.code import Event as Event
    from callboard.spec.program.code import Workflow as Workflow
    from callboard.spec.program.code import workflow as workflow
    from callboard.spec.program.entities import entity as entity
    from callboard.spec.program.entities import on as on
    from callboard.spec.program.entities import on_timer as on_timer

# Imported on first use, so that a file of activities does not load the engine, nor `validate` the NATS client.
_HOMES = {
    "Activity": "activities.authoring.functions",
    "ActivityError": "spec.errors",
    "AlreadyStarted": "spec.errors",
    "Board": "client.board",
    "Branch": "actors.behaviours.code.futures",
    "BulkReport": "client.bulk.jobs",
    "CallboardError": "spec.errors",
    "Cancelled": "spec.errors",
    "Child": "actors.behaviours.code.futures",
    "ChildError": "spec.errors",
    "Context": "actors.behaviours.code.context",
    "DeadLetter": "client.dead_letters",
    "Event": "spec.program.code",
    "EventDeliveryError": "spec.errors",
    "Future": "actors.behaviours.code.futures",
    "HistoryItem": "client.history",
    "InvalidDocument": "spec.errors",
    "NoSuchRun": "spec.errors",
    "NoSuchSchedule": "client.scheduling.schedules",
    "NotAsked": "client.inbox",
    "NotDurableError": "spec.errors",
    "Outcome": "client.results",
    "PermanentError": "spec.errors",
    "Question": "client.inbox",
    "QueueFull": "spec.errors",
    "Refused": "spec.errors",
    "ReplayReport": "client.checking.reports",
    "ReplyError": "spec.errors",
    "RequestTimeoutError": "spec.errors",
    "Retry": "activities.authoring.retry",
    "Run": "client.handle",
    "RunFilter": "client.listing",
    "RunOptions": "client.run_options",
    "RunStatus": "actors.runtime.protocol.status",
    "RunSummary": "actors.runtime.protocol.status",
    "Schedule": "client.scheduling.views",
    "ScheduleExists": "client.scheduling.schedules",
    "StoreFull": "spec.errors",
    "SyncBoard": "host.blocking",
    "SyncRun": "host.blocking",
    "TriggerStatus": "client.triggers.statuses",
    "Unavailable": "spec.errors",
    "UpgradeReport": "client.upgrades",
    "Workflow": "spec.program.code",
    "WorkflowError": "spec.errors",
    "WrongAnswer": "client.inbox",
    "acting_as": "spec.program.callers",
    "activity": "activities.authoring.functions",
    "connect": "host.connecting",
    "connect_sync": "host.blocking",
    "entity": "spec.program.entities",
    "memory": "host.hosting",
    "on": "spec.program.entities",
    "on_timer": "spec.program.entities",
    "serve": "serving",
    "workflow": "spec.program.code",
}

if not TYPE_CHECKING:
    __all__ = list(_HOMES)
    __getattr__ = importing_on_use(__name__, _HOMES)
