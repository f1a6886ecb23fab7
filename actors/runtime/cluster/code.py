"""The Python code that a node has loaded, as it tells the others."""

from callboard.actors.behaviours.messages import Fact
from callboard.actors.runtime.catalog.publications import FunctionName, function_in_words

_MOST_NAMED = 5


class Code(Fact, frozen=True):
    namespace: str = ""
    """The one that the node was started in."""
    workflows: dict[FunctionName, str] = {}
    """Each with a fingerprint of its source."""
    activities: dict[str, str] = {}
    """Likewise. Those that come with Callboard are left out."""
    delegated: frozenset[str] = frozenset()
    """The activities that it leaves to workers."""

    def covers(self, other: "Code") -> bool:
        """Whether it could take over the other's runs. Changed source counts, as that is what a deploy brings."""
        return self.workflows.keys() >= other.workflows.keys() and not self._activities_lacked(other)

    def is_foreign_to(self, other: "Code") -> bool:
        """Whether both have code and share none, as with two applications, and unlike two releases of one."""
        if self.covers(other) or other.covers(self):
            return False
        shares_activities = self.namespace == other.namespace and self.activities.keys() & other.activities.keys()
        return not shares_activities and self.workflows.keys().isdisjoint(other.workflows)

    def lacks(self, other: "Code") -> list[str]:
        """In words, what the other has and it has not."""
        workflows = map(function_in_words, sorted(other.workflows.keys() - self.workflows.keys()))
        return [*workflows, *(f"the activity {name!r}" for name in sorted(self._activities_lacked(other)))]

    def _activities_lacked(self, other: "Code") -> list[str]:
        return [name for name in other.activities if not self._has_activity(name, other)]

    def _has_activity(self, name: str, other: "Code") -> bool:
        """Activities have no namespace, so one of that name from another namespace may be somebody else's."""
        if name not in self.activities:
            return name in self.delegated
        return self.namespace == other.namespace or self.activities[name] == other.activities[name]


def listed(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
