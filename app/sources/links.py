"""What a document that is about to be published can refer to: what comes with it, and what is published already."""

from collections.abc import Collection, Iterable, Sequence

from callboard.actors.behaviours.messages import Failure
from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.catalog.publications import Publication
from callboard.spec.errors import Problem
from callboard.spec.program.activities import Activities, ActivityType
from callboard.spec.program.document import Document
from callboard.spec.program.refs import Ref, action_ref


class _Catalog:
    def __init__(self, catalog: Catalog, user: Publication, activities: Activities) -> None:
        self._catalog = catalog
        self._user = user
        self._activities = activities

    def workflow(self, name: str, version: str | None) -> Document | str:
        return self._find(Ref(name, version=version))

    def action(self, name: str) -> Document | None:
        found = self._find(action_ref(name))
        return None if isinstance(found, str) else found

    def activity(self, name: str) -> ActivityType | None:
        return self._activities.get(name)

    @property
    def callables(self) -> Iterable[str]:
        return [*(action.name for action in self._catalog.current("action", self._user.namespace)), *self._activities]

    def _find(self, ref: Ref) -> Document | str:
        found = self._catalog.resolve(ref, self._user.program)
        return found.message if isinstance(found, Failure) else self._catalog.publication(found).document


def link_problems(
    checked: Collection[Publication], drafts: Sequence[Publication], catalog: Catalog, activities: Activities
) -> list[Problem]:
    """Of those that are `checked`, among all the `drafts` that are published together."""
    if not any(draft.document.check_links for draft in checked):
        return []
    trial, published = catalog.trial(drafts)
    return [
        problem
        for draft, publication in zip(drafts, published, strict=True)
        if draft in checked and (check := draft.document.check_links) is not None
        for problem in check(_Catalog(trial, publication, activities))
    ]
