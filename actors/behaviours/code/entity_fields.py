"""An entity's instance, made from its stored fields, and the changes that a handler has made to it."""

from math import isfinite
from typing import Any

import msgspec

from callboard.actors.behaviours.code.entity_actions import Fields, Keep
from callboard.spec.errors import WorkflowError
from callboard.spec.program.entities import Entity
from callboard.spec.values import codec
from callboard.spec.values.python_values import inward, outward


class Instance:
    """Between handlers it is just what a reload would give."""

    __slots__ = ("_plain", "entity", "value")

    def __init__(self, entity: Entity, value: Any) -> None:
        self.entity = entity
        self.value = value
        self._plain: list[Any] | None = None
        """Its fields' values, if its class has only plain ones and all of them are stored."""

    @classmethod
    def read(cls, entity: Entity, fields: Fields) -> "Instance":
        """Raises msgspec.ValidationError."""
        return cls(entity, _read(entity, fields))

    def changes_to(self, stored: Fields) -> Keep | None:
        """Raises WorkflowError if it could not be read back."""
        if self._plain is not None and (changed := self._plain_changes(self._plain)) is not None:
            return Keep(changed) if changed else None
        entity = self.entity
        try:
            fields = {key: codec.to_payload(value) for key, value in outward(self.value).items()}
            self.value = _read(entity, fields)
        except (ValueError, msgspec.ValidationError) as error:
            raise WorkflowError(f"the fields cannot be stored: {error}", "ValidationError") from None
        if entity.plain_fields is not None:
            self._plain = [getattr(self.value, field.name) for field in entity.plain_fields]
        changed = {key: payload for key, payload in fields.items() if stored.get(key) != payload}
        # Fields that this code does not know stay, for the newer code that a rollback has replaced.
        removed = tuple([key for key in stored if key not in fields and key in entity.keys])
        return Keep(changed, removed) if changed or removed else None

    def _plain_changes(self, before: list[Any]) -> Fields | None:
        """A fast path, which spares the reading back. None if some value would not come back as it is."""
        instance, changed, fields = self.value, {}, self.entity.plain_fields or ()
        if (attributes := getattr(instance, "__dict__", None)) and not self.entity.keys.issuperset(attributes):
            return None
        for index, (name, key, types, texts) in enumerate(fields):
            value: Any = getattr(instance, name, msgspec.UNSET)
            if value is not before[index]:
                cls = type(value)
                if not (cls in types or (cls is str and value in texts)) or (cls is float and not isfinite(value)):
                    return None
                changed[key], before[index] = codec.to_payload(value), value
        return changed


def _read(entity: Entity, fields: Fields) -> Any:
    keys, decode = entity.keys, codec.decode_to_pass_on
    return inward({key: decode(payload) for key, payload in fields.items() if key in keys}, entity.function)
