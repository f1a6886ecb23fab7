"""What a caller may say about a run besides its input."""

from typing import Any

from msgspec import Struct

from callboard.actors.behaviours.messages import Lineage
from callboard.spec.program.trace_context import joined_trace
from callboard.spec.values import codec


class RunOptions(Struct, frozen=True, kw_only=True):
    """What a start may set besides the input: the run's `__sys_info__` and its trace."""

    debug: bool = False
    tier: str | None = None
    trace: bool = False
    """Whether to send traces of the run and its children."""
    traceparent: str | None = None
    """The W3C header of a caller's trace, which the run joins. One that is malformed counts as absent."""

    @property
    def sys_info(self) -> dict[str, Any]:
        """The entries of `__sys_info__` that it sets."""
        entries = {"debug_mode": self.debug, "tier": self.tier, "enable_otel_trace": self.trace}
        return {name: value for name, value in entries.items() if value not in (None, False)}

    def lineage(self, new_trace_id: str) -> Lineage:
        trace_id, info = joined_trace(self.traceparent) or (new_trace_id, {})
        return Lineage(trace_id, (), codec.to_payload(info | self.sys_info))
