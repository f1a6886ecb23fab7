"""Finds secrets in values, errors and log records, however they were encoded on the way, and hides them."""

import logging
import re
import threading
from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import Any

from callboard.activities.secrets.form_index import FormIndex
from callboard.activities.secrets.spellings import SHORT, Form, as_bytes, forms_of
from callboard.spec.errors import PermanentError, WorkflowError
from callboard.spec.values import codec

MASK = "***"

_SHORTEST_NUMBER = 4
_REMEMBERED = 512
_BREAK = rb"(?:\\++[rn]|\s)"
"""What wrapping puts inside a text, also once that is quoted in JSON or by `repr`."""
_BREAKS = re.compile(_BREAK + b"+")
_HEAD_BYTES = 16


def _hide(data: bytes, form: Form) -> bytes:
    if len(form.data) >= SHORT:
        data = data.replace(form.data, MASK.encode())
    elif form.data in data:
        data = re.sub(rb"(?<![A-Za-z0-9_])%b(?![A-Za-z0-9_])" % re.escape(form.data), MASK.encode(), data)
    return _hide_wrapped(data, form) if form.may_be_wrapped and len(data) >= SHORT else data


def _hide_wrapped(data: bytes, form: Form) -> bytes:
    """The pattern spells out only the form's head, since one for a whole certificate would take long to compile."""
    if len(bare := _BREAKS.sub(b"", form.data)) < SHORT:
        return data
    head = [re.escape(bytes([byte])) for byte in bare[:_HEAD_BYTES]]
    pattern = re.compile(rb"%b(?:%b*+\S){%d}+" % ((_BREAK + b"*+").join(head), _BREAK, len(bare) - len(head)))
    kept, kept_to, position = [], 0, 0
    while found := pattern.search(data, position):
        position = found.start() + 1
        if _BREAKS.sub(b"", found[0]) == bare:
            kept.append(data[kept_to : found.start()])
            position = kept_to = found.end()
    return MASK.encode().join([*kept, data[kept_to:]])


def _hide_in(value: Any, forms: list[Form]) -> Any:
    if isinstance(value, str):
        return _hide_in(as_bytes(value), forms).decode(errors="surrogatepass")
    if isinstance(value, bytes):
        for form in forms:
            value = _hide(value, form)
        return value
    if isinstance(value, dict):
        return {_hide_in(key, forms): _hide_in(item, forms) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return type(value)(_hide_in(item, forms) for item in value)
    is_number = type(value) is int and 10 ** (_SHORTEST_NUMBER - 1) <= value < 10**100
    return MASK if is_number and b"%d" % value in (form.data for form in forms) else value


class Masks:
    """It holds the first secrets that it was given, which a program may keep for its whole life, and the latest."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._first: set[str] = set()
        self._latest: dict[str, frozenset[Form]] = {}
        self._uses: Counter[Form] = Counter()
        self._index = FormIndex()
        self._numbers: frozenset[Form] = frozenset()
        self._changing = threading.Lock()
        for secret in secrets:
            self.add(secret)

    def add(self, secret: str) -> None:
        with self._changing:
            if secret in self._latest:
                self._latest[secret] = self._latest.pop(secret)
            elif secret not in self._first:
                self._add_new(secret, forms_of(secret))

    def in_text(self, text: str) -> str:
        forms = self._suspects_in(as_bytes(text))
        masked: str = _hide_in(text, forms) if forms else text
        return masked

    def in_value(self, value: Any, *, spares_short: bool = False) -> Any:
        """The value itself, or a masked copy. Raises WorkflowError if it cannot be stored."""
        payload = codec.to_payload(value)
        forms = self._suspects_in(payload, self._numbers)
        if spares_short:
            forms = [form for form in forms if len(form.data) >= SHORT]
        return _hide_in(codec.decode_to_pass_on(payload), forms) if forms else value

    def in_error(self, exception: BaseException) -> WorkflowError:
        error = WorkflowError.of(exception)
        try:
            detail = self.in_value(error.error_detail)
        except WorkflowError:
            detail = None
        kind = PermanentError if isinstance(error, PermanentError) else WorkflowError
        masked = kind(self.in_text(str(error.error_message)), self.in_text(error.error_type), error_detail=detail)
        masked.origin = error.origin
        return masked

    def _add_new(self, secret: str, forms: frozenset[Form]) -> None:
        for form in forms:
            if form not in self._uses:
                self._index.add(form)
        self._uses.update(forms)
        # An encoded number does not show its digits. Hex that happens to have no letter is not a number.
        self._numbers |= {form for form in forms if form.data.isdigit() and form.data in as_bytes(secret)}
        if len(self._first) < _REMEMBERED:
            self._first.add(secret)
            return
        self._latest[secret] = forms
        if len(self._latest) > _REMEMBERED:
            for form in self._latest.pop(next(iter(self._latest))):
                self._uses[form] -= 1
                if not self._uses[form]:
                    del self._uses[form]
                    self._index.remove(form)
                    self._numbers -= {form}

    def _suspects_in(self, data: bytes, others: frozenset[Form] = frozenset()) -> list[Form]:
        """The longest first, or hiding a part would leave the rest of the whole in sight."""
        return sorted(self._index.suspects_in(data) | others, key=lambda form: (-len(form.data), form.data))


@cache
def log_masks() -> Masks:
    """Of the whole process, since a library may log from a task of its own, or after the attempt is over."""
    masks, make_record = Masks(), logging.getLogRecordFactory()
    logging.setLogRecordFactory(lambda *arguments, **keywords: _masked(make_record(*arguments, **keywords), masks))
    return masks


def _masked(record: logging.LogRecord, masks: Masks) -> logging.LogRecord:
    try:
        message = record.getMessage()
    except Exception:  # The handler would report the mistake, with the arguments as they are.
        message = f"{record.msg!r} does not fit {record.args!r}"
        record.msg, record.args = message, None
    if (masked := masks.in_text(message)) != message:
        record.msg, record.args = masked, None
    if record.exc_info:
        traceback = logging.Formatter().formatException(record.exc_info)
        if (masked := masks.in_text(traceback)) != traceback:
            record.exc_info, record.exc_text = None, masked
    return record
