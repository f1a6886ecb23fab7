"""Which of its files `serve` publishes. A restart with the same files must not undo what was deployed since."""

from msgspec import Struct, structs

from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.catalog.publications import Publication
from callboard.spec.program.refs import Ref


def name_of(draft: Publication) -> Ref:
    return structs.replace(draft.ref, version=None)


class ServePlan(Struct, frozen=True):
    changed: list[Publication]
    in_force: list[Publication]
    """Unchanged, and still what the catalog has."""
    superseded: dict[Publication, Publication | None]
    """Unchanged, each with what has been deployed over it, or None if it has been undeployed."""

    @classmethod
    def of(cls, drafts: list[Publication], catalog: Catalog) -> "ServePlan":
        plan = cls([], [], {})
        published = {(name_of(found), found.text) for found in catalog.ever_published}
        for draft in drafts:
            name = name_of(draft)
            last, newest = catalog.served.get(name), catalog.newest(name)
            # A store in format 1 does not say what `serve` has published, so any earlier text may have been its own.
            is_known = last == draft.digest if last else draft.version is None and (name, draft.text) in published
            if not is_known:
                plan.changed.append(draft)
            elif newest is not None and newest.text == draft.text:
                plan.in_force.append(draft)
            else:
                plan.superseded[draft] = newest
        return plan

    @property
    def to_publish(self) -> list[Publication]:
        """An unchanged parent may have to follow a changed child, and a Python workflow may have moved in its file."""
        return self.changed + [draft for draft in self.in_force if self.changed or draft.is_code]

    def report(self, published: list[Publication]) -> list[str]:
        """Given what `to_publish` has become."""
        lines = [
            f"deployed {found.name} {found.version} from {draft.file}"
            for draft, found in zip(self.changed, published, strict=False)
        ]
        for draft, newest in self.superseded.items():
            outcome = "stays undeployed" if newest is None else f"stays at version {newest.version}"
            lines.append(
                f"{draft.name} {outcome}, since {draft.file} has been served before as it is; "
                "`callboard deploy` would publish it again"
            )
        return lines
