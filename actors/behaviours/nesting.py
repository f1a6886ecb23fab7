"""How deep a child workflow is nested."""

from callboard.actors.behaviours.world import World, follows_new_rule
from callboard.spec.errors import WorkflowError
from callboard.spec.limits import NESTING


def callers_above_detached(callers: tuple[str, ...], world: World) -> tuple[str, ...]:
    """What a detached child inherits of its starter's callers: none, or a chain of successors would meet the limit.

    In format 1 it inherited them all. The callers are part of the step's effects, so the step records which holds.
    """
    return () if callers and follows_new_rule(world, "detach") else callers


def check_room_for_child(callers: tuple[str, ...]) -> None:
    if len(callers) >= NESTING.value:
        raise WorkflowError(NESTING.exceeded_by("the nesting of child workflows"), "RecursionError")
