"""What a caller who works in one namespace may name."""

from callboard.client.calls import checked_id
from callboard.spec.program.callers import CALLER, Forbidden, callers_namespace, is_in_reach
from callboard.spec.program.refs import DEFAULT_NAMESPACE, Ref


def in_reach(ref: Ref) -> Ref:
    """Gives it back. The refusal is the same whether or not the workflow exists."""
    if not is_in_reach(ref.namespace or DEFAULT_NAMESPACE):
        raise Forbidden(f"{str(ref)!r} is outside the namespace {callers_namespace()!r}")
    return ref


def check_may_choose(run_id: str) -> None:
    """All namespaces draw on one set of ids. With a free choice, a caller could find out another's, or take them."""
    caller = CALLER.get()
    if caller is not None and caller.is_confined and not checked_id(run_id).startswith(f"{caller.namespace}:"):
        raise Forbidden(f"an id that {caller.name} chooses must begin with '{caller.namespace}:'")
