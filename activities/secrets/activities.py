"""`builtin.secret.*`. None of them gives a workflow a secret's value."""

from typing import Any

from msgspec import Struct

from callboard.activities.common.declaring import REPEATABLE, bad_input, declare
from callboard.activities.secrets.access import conceal, occasion_of, open_envelope
from callboard.activities.secrets.envelopes import Contents, seal
from callboard.activities.secrets.store import SecretStore, full_name
from callboard.spec.errors import Refused
from callboard.spec.program.activities import ENVELOPE_DATA, ActivityContext, expiry_us

_UPLOAD = "builtin.secret.upload"


class ListSecrets(Struct, frozen=True, kw_only=True):
    """Gives the secrets' names, sorted."""

    in_global_ns: bool = False


class DeleteSecret(ListSecrets, frozen=True, kw_only=True):
    """Removes a secret, if there is one."""

    secret_name: str

    @property
    def name(self) -> str:
        return full_name(self.secret_name, self.in_global_ns)


class GetSecret(DeleteSecret, frozen=True, kw_only=True):
    """Gives an envelope that refers to a secret, or null if there is none of that name."""

    expiration_seconds: float = 60


class UploadSecret(DeleteSecret, frozen=True, kw_only=True):
    """Stores the secret in an envelope under a name, and gives `{result: true}`."""

    encrypted_secret: Any


async def _get(call: GetSecret, context: ActivityContext) -> dict[str, str] | None:
    secrets, occasion = context.given(SecretStore), occasion_of(context)
    if not await secrets.exists(call.name):
        return None
    expires_at_us = expiry_us(occasion.began_at_us, call.expiration_seconds)
    return seal(await secrets.public_key(), Contents(call.name, True, occasion.family, expires_at_us))


async def _list(call: ListSecrets, context: ActivityContext) -> list[str]:
    return await context.given(SecretStore).names(shared=call.in_global_ns)


async def _upload(call: UploadSecret, context: ActivityContext) -> dict[str, bool]:
    payload = call.encrypted_secret
    if isinstance(payload, dict) and "encrypted_client_key" in payload:
        value = await _under_client_key(payload, context)
    else:
        value = await open_envelope(context, payload, for_upload=True)
    try:
        await context.given(SecretStore).put(call.name, value)
    except Refused as refusal:
        raise bad_input(_UPLOAD, str(refusal)) from None
    return {"result": True}


async def _under_client_key(payload: dict[str, Any], context: ActivityContext) -> str:
    """A Fernet token, and its key in an envelope."""
    from cryptography.fernet import Fernet, InvalidToken

    envelope = payload["encrypted_client_key"]
    key = await open_envelope(
        context, {ENVELOPE_DATA: envelope} if isinstance(envelope, str) else envelope, for_upload=True
    )
    try:
        return conceal(context, Fernet(key).decrypt(payload.get("encrypted_client_data", "")).decode())
    except (InvalidToken, TypeError, ValueError):
        problem = "'encrypted_client_data' must be text in a Fernet token, under the key in 'encrypted_client_key'"
        raise bad_input(_UPLOAD, problem) from None


async def _delete(call: DeleteSecret, context: ActivityContext) -> None:
    await context.given(SecretStore).delete(call.name)


ACTIVITIES = (
    declare("builtin.secret.get", GetSecret, lambda _: REPEATABLE, _get),
    declare("builtin.secret.list", ListSecrets, lambda _: REPEATABLE, _list),
    declare(_UPLOAD, UploadSecret, lambda _: REPEATABLE, _upload),
    declare("builtin.secret.delete", DeleteSecret, lambda _: REPEATABLE, _delete),
)
