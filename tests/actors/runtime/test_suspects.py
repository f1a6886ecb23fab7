"""Which attempts are tried out after crashes, and which is condemned. The simulator has whole nodes die of one."""

from callboard.actors.behaviours.effects import StartAttempt
from callboard.actors.behaviours.messages import Address
from callboard.actors.runtime.partition.suspects import Suspects
from callboard.actors.runtime.protocol.partition_records import JournalRecord, PartitionState

RECORD = JournalRecord(1, "node.0")


def orders(count):
    return [StartAttempt(Address(f"run-{number}", b"", 1, 1), "convert", b"", None) for number in range(count)]


def take_over(state, lost, *, after_crash=True):
    """Gives the new owner's suspects, and the attempts that it starts at once."""
    suspects = Suspects(state, 2)
    return suspects, [order for order in lost if not suspects.detains(RECORD, order, after_crash=after_crash)]


def try_until(suspects, killer):
    """Gives the trials that were begun. The node dies in the one that has the killer."""
    trials = []
    while trial := suspects.next_trial():
        trials.append(trial)
        if killer in suspects.turn(RECORD):
            break
        suspects.end_trial()
        suspects.turn(RECORD)
    return trials


def test_neither_one_crash_nor_any_number_of_orderly_stops_delays_an_attempt():
    state, lost = PartitionState(), orders(3)

    for after_crash in (False, False, False, True, False, False):
        assert take_over(state, lost, after_crash=after_crash)[1] == lost


def test_an_attempt_that_outlives_its_trials_is_never_condemned_and_each_is_longer():
    state, lost, seconds = PartitionState(), orders(1), []

    for _ in range(8):
        suspects, _ = take_over(state, lost)
        assert not suspects.condemned
        seconds += [trial.seconds for trial in try_until(suspects, None)]

    assert seconds == [2, 8, 32, 128, 512, 512, 512]


def test_one_killer_among_thousands_is_found_in_few_crashes_and_few_trials():
    state, lost = PartitionState(), orders(5000)
    killer = lost[3333]
    take_over(state, lost)

    for _ in range(3):
        suspects, started = take_over(state, lost)
        if suspects.condemned:
            break
        assert not started
        assert len(try_until(suspects, killer)) <= 100

    assert suspects.condemned == [killer]
