"""How an activity gets at a secret. Whatever it gets is masked in its attempt's result and error, and in logs.

A user's function can keep a secret for later, so what those are given is masked in every later attempt too.
"""

from collections.abc import Awaitable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from callboard.activities.secrets.envelopes import unseal
from callboard.activities.secrets.store import SecretNotFoundError as SecretNotFoundError
from callboard.activities.secrets.store import SecretStore
from callboard.spec.errors import PermanentError, WorkflowError
from callboard.spec.program.activities import ActivityContext, Occasion

if TYPE_CHECKING:
    from callboard.activities.secrets.masks import Masks

_T = TypeVar("_T")

_masks: dict[ActivityContext, "Masks"] = {}
"""Of the attempts under way that have seen a secret."""
_given_to_users: "Masks | None" = None


async def reveal(context: ActivityContext, name: str) -> str:
    """By name, which may start with `global/`. Raises SecretNotFoundError."""
    return conceal(context, await context.given(SecretStore).read(name))


async def reveal_all(context: ActivityContext, names: Mapping[str, str]) -> dict[str, str]:
    """For a field such as `secret_headers`: the same keys, with the secrets in place of their names."""
    return {key: await reveal(context, name) for key, name in names.items()}


async def open_envelope(context: ActivityContext, envelope: Any, *, for_upload: bool = False) -> str:
    """One from the input. Raises EncryptedDataExpiredError, or a ValueError if it is bad."""
    key = await context.given(SecretStore).private_key()
    contents = unseal(key, envelope, occasion_of(context), for_upload=for_upload)
    return await reveal(context, contents.text) if contents.is_name else conceal(context, contents.text)


def conceal(context: ActivityContext, secret: str) -> str:
    """Have a value that came by another way masked too. Gives it back."""
    from callboard.activities.secrets.masks import Masks, log_masks

    log_masks().add(secret)
    if not context.cancelled:  # Or nothing would ever remove its masks.
        _masks.setdefault(context, Masks()).add(secret)
    return secret


def mask_from_now_on(secret: str) -> str:
    """For one that is handed to a user's code. Gives it back."""
    from callboard.activities.secrets.masks import Masks

    global _given_to_users  # That code's memory lasts as long as the process.
    _given_to_users = _given_to_users or Masks()
    _given_to_users.add(secret)
    return secret


def masked(context: ActivityContext, value: _T) -> _T:
    """For what leaves an attempt, such as a relayed event. Raises WorkflowError if it cannot be stored."""
    if (masks := _masks.get(context)) is not None:
        value = masks.in_value(value)
    # A short secret would spoil the results of unrelated workflows that hold the same word or number by chance.
    return value if _given_to_users is None else _given_to_users.in_value(value, spares_short=True)


def occasion_of(context: ActivityContext) -> Occasion:
    return context.occasion or Occasion(0)


async def masking(attempt: Awaitable[Any], context: ActivityContext) -> Any:
    try:
        result = await attempt
        if _given_to_users is None and context not in _masks:
            return result
        try:
            return masked(context, result)
        except WorkflowError as error:
            raise PermanentError(f"the activity's result: {error}", error.error_type) from None
    except Exception as error:
        if (masked_error := _masked_error(context, error)) is error:
            raise
        raise masked_error from None
    finally:
        _masks.pop(context, None)


def _masked_error(context: ActivityContext, error: Exception) -> Exception:
    if (masks := _masks.get(context)) is not None:
        error = masks.in_error(error)
    if _given_to_users is None:
        return error
    plain, hidden = WorkflowError.of(error), _given_to_users.in_error(error)
    has_same_words = (hidden.error_type, hidden.error_message) == (plain.error_type, plain.error_message)
    return error if has_same_words and hidden.error_detail is plain.error_detail else hidden
