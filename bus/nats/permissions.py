"""Which of a node's subjects a NATS user may not use, worked out from the rules that the server reports.

Nothing is tried out: a request that one release of the server refuses, another may carry out.
"""

from msgspec import Struct, field

from callboard.bus.nats.streams import SERVED_WORDS, Stream
from callboard.spec.program.subjects import subject_matches

USER_INFO = "$SYS.REQ.USER.INFO"

_ANY = "any"
"""Stands for a token that differs from one message to the next."""
_STREAM_OPERATIONS = ("STREAM.INFO", "STREAM.CREATE", "STREAM.UPDATE", "STREAM.PURGE", "STREAM.MSG.GET", "DIRECT.GET")


class _Rules(Struct):
    allow: list[str] | None = None
    deny: list[str] | None = None

    def permit(self, subject: str) -> bool:
        # A rule may go on, after a space, to name a queue group.
        is_allowed = self.allow is None or any(subject_matches(rule.split()[0], subject) for rule in self.allow)
        return is_allowed and not any(subject_matches(rule, subject) for rule in self.deny or ())


class Permissions(Struct):
    publish: _Rules | None = None
    subscribe: _Rules | None = None


class _User(Struct):
    permissions: Permissions = field(default_factory=Permissions)


class UserInfo(Struct):
    data: _User


def denied(permissions: Permissions, prefix: str, api_prefix: str, streams: list[Stream]) -> list[str]:
    """Each reads like `publish to "<subject>"`."""
    notices = f"{prefix}.notice.{_ANY}"
    published = [notices, f"{api_prefix}.INFO"]
    for stream in streams:
        subject, consumer = stream.config["subjects"][0].replace(">", _ANY), f"{stream.name}.{_ANY}"
        operations = [f"{operation}.{stream.name}" for operation in _STREAM_OPERATIONS]
        operations += [f"CONSUMER.CREATE.{consumer}.{subject}", f"CONSUMER.MSG.NEXT.{consumer}"]
        published += [subject, *(f"{api_prefix}.{each}" for each in (*operations, f"CONSUMER.DELETE.{consumer}"))]
    subscribed = [f"_INBOX.{_ANY}.*", notices, *(f"{prefix}.{word}.>" for word in SERVED_WORDS)]
    needs = ("publish", permissions.publish, published), ("subscription", permissions.subscribe, subscribed)
    return [
        f'{use} to "{subject}"'
        for use, rules, subjects in needs
        for subject in subjects
        if rules is not None and not rules.permit(subject)
    ]
