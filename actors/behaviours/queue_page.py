"""A page: a stretch of a long `limit` queue, kept in the store until its turn comes.

It is a run of its own, so it is stored, backed up and removed as any run is. It starts with the queued events in its
mailbox, and ends by handing them back to its gate.
"""

from msgspec import msgpack

from callboard.actors.behaviours.behaviour import Behaviour
from callboard.actors.behaviours.effects import Send
from callboard.actors.behaviours.messages import REPLY_TOPIC, Event, Fact, Outcome, ProgramRef, Reply, Start
from callboard.spec.values import codec
from callboard.spec.values.codec import EMPTY_MAPPING

QUEUE_PAGE = ProgramRef("queue_page")
QUEUE_TOPIC = "queue"
RECALL_TOPIC = "recall"
"""Of the event by which the gate asks for the page. Its data is the correlation id for the reply."""

load_page = msgpack.Decoder(list[Event]).decode


class StoredQueuePage(Fact, frozen=True, tag="queue_page"):
    pass


class QueuePage(Behaviour):
    answers_requests = False
    has_work = False

    def start(self, start: Start) -> None:
        pass

    def advance(self) -> None:
        core = self.core
        recall = next(core.mailbox.kept(RECALL_TOPIC), None)
        if recall is None or recall.event.source is None or self.outcome is not None:
            return
        letters = list(core.mailbox.kept(QUEUE_TOPIC))
        for letter in (*letters, recall):
            core.mailbox.take(letter)
        page = codec.encode(msgpack.encode([letter.event for letter in letters]))
        reply = Reply(codec.decode(recall.event.data), core.new_event(REPLY_TOPIC, None, page, EMPTY_MAPPING))
        core.effects.append(Send(recall.event.source, reply))
        self.outcome = Outcome("completed")

    def stop(self, outcome: Outcome) -> None:
        self.outcome = outcome

    @property
    def untaken_are_dead_letters(self) -> bool:
        return True

    def snapshot(self) -> StoredQueuePage:
        return StoredQueuePage()

    def restore(self, old: StoredQueuePage) -> None:
        pass
