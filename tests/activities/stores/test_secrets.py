import hashlib
import stat
import subprocess
import sys
from typing import Any

import pytest
from cryptography.fernet import Fernet

import callboard
from callboard import activity
from callboard.activities.secrets.keys import new_key_text
from callboard.bus.nats.local_server import local_server

VALUE = "correct-horse-battery"


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


@activity
def fingerprint(which: Any) -> str:
    return digest(activity.secret(which))


@activity
async def fail_once(which: Any) -> str:
    value = await activity.fetch_secret(which)
    if activity.info().attempt == 1:
        raise callboard.WorkflowError(f"refused {value}", "Denied", error_detail={"sent": value})
    return f"took {value}"


def memory(*more):
    return callboard.memory(fingerprint, fail_once, *more, skip_time=True)


async def error_of(running):
    with pytest.raises(callboard.WorkflowError) as raised:
        await running
    return raised.value


async def test_the_two_stores_are_apart_and_an_unknown_name_is_null_or_an_error(flows):
    task = flows.task
    async with memory() as board:
        await board.secrets.put("DB", "own-value")
        await board.secrets.put("global/DB", "shared-value")
        results = await flows.run(
            board,
            task("fingerprint", which="DB"),
            task("fingerprint", which="global/DB"),
            task("builtin.secret.delete", secret_name="DB"),
            task("builtin.secret.delete", secret_name="DB"),
            task("builtin.secret.get", secret_name="DB"),
            task("builtin.secret.list"),
            task("builtin.secret.list", in_global_ns=True),
        )
        assert results == [digest("own-value"), digest("shared-value"), None, None, None, [], ["DB"]]
        assert (await error_of(flows.run(board, task("fingerprint", which="DB")))).error_type == "SecretNotFoundError"


async def test_an_envelope_opens_in_its_run_and_a_child_but_in_no_other_run(flows):
    use = flows.task("fingerprint", which="{{ sealed }}")
    async with memory(flows.write(use, name="child", input={"sealed": None})) as board:
        await board.secrets.put("DB", VALUE)
        sealed, own, childs = await flows.run(
            board,
            flows.task("builtin.secret.get", None, "sealed", secret_name="DB", expiration_seconds=0),
            use,
            {"workflow": {"ref": "child", "input": {"sealed": "{{ sealed }}"}, "mode": "sync"}},
        )
        assert sorted(sealed) == ["encrypt_key_name", "encrypted_data"]
        assert [own] == childs == [digest(VALUE)]
        assert "another run" in (await error_of(flows.run(board, use, sealed=sealed))).error_message


async def test_an_envelope_is_as_old_as_it_was_when_the_task_began(flows):
    seal = {"set": [{"sealed": '{{ encrypt("correct-horse-battery", 600) }}'}]}
    use = flows.task(
        "fail_once", {"retry_policy": {"max_attempts": 2, "initial_interval_sec": 9000}}, which="{{ sealed }}"
    )
    async with memory() as board:
        assert (await flows.run(board, seal, use))[1] == "took ***"
        assert (await error_of(flows.run(board, seal, use, use))).error_type == "EncryptedDataExpiredError"


async def test_an_error_is_masked_and_a_token_given_in_the_clear_is_not_quoted(flows):
    async with memory() as board:
        await board.secrets.put("DB", VALUE)
        error = await error_of(flows.run(board, flows.task("fail_once", which="DB")))
        assert (error.error_type, error.error_message, error.error_detail) == ("Denied", "refused ***", {"sent": "***"})
        error = await error_of(
            flows.run(board, flows.task("builtin.secret.upload", secret_name="X", encrypted_secret=VALUE))
        )
        assert (error.error_type, VALUE in error.error_message) == ("ValueError", False)


async def test_a_long_value_can_be_uploaded_under_a_key_of_its_own(flows):
    key = Fernet.generate_key().decode()
    payload = {
        "encrypted_client_key": "{{ encrypt(key, 60) }}",
        "encrypted_client_data": Fernet(key).encrypt(VALUE.encode() * 100).decode(),
    }
    async with memory() as board:
        upload = flows.task("builtin.secret.upload", secret_name="LONG", encrypted_secret=payload)
        results = await flows.run(board, upload, flows.task("fingerprint", which="LONG"), key=key)
    assert results == [{"result": True}, digest(VALUE * 100)]


async def test_the_environment_gives_secrets_in_memory_only(flows, tmp_path, monkeypatch):
    monkeypatch.setenv("CALLBOARD_SECRET_DB", VALUE)
    use = flows.task("fingerprint", which="DB")
    async with memory() as board:
        assert await flows.run(board, use) == [digest(VALUE)]
    async with callboard.serve(fingerprint, data=tmp_path / "data") as board:
        assert (await error_of(flows.run(board, use))).error_type == "SecretNotFoundError"


def test_a_run_that_encrypted_is_rebuilt_with_the_same_envelope(cli, flows):
    cli.write(
        "parts.py",
        """
        import os
        from callboard import activity

        @activity
        def length(sealed: dict) -> int:
            if "CRASH" in os.environ:
                os._exit(9)
            return len(activity.secret(sealed))
        """,
    )
    flow = flows.write(flows.task("length", sealed='{{ encrypt("ab" * 9, 0) }}'))
    arguments = "run", flow, "--with", "parts.py", "--data", "d", "--id", "one"

    assert cli(*arguments, CRASH="1").code == 9
    assert cli(*arguments).output == [18]


async def test_a_server_of_ones_own_needs_the_key_from_a_setting(flows, tmp_path, monkeypatch):
    use, key = flows.task("fingerprint", which="DB"), tmp_path / "key"
    key.write_text(new_key_text() + "\n")
    async with local_server(tmp_path / "server") as server:
        monkeypatch.setenv("CALLBOARD_SECRETS_KEY_FILE", str(key))
        async with callboard.serve(fingerprint, nats=server.url, data=tmp_path / "unused") as board:
            with monkeypatch.context() as keyless:
                keyless.delenv("CALLBOARD_SECRETS_KEY_FILE")
                async with callboard.connect(server.url) as client:
                    await client.secrets.put("DB", VALUE)
            assert await flows.run(board, use) == [digest(VALUE)]

        monkeypatch.delenv("CALLBOARD_SECRETS_KEY_FILE")
        async with callboard.serve(fingerprint, nats=server.url, data=tmp_path / "unused") as board:
            error = await error_of(flows.run(board, use))
            assert (error.error_type, "CALLBOARD_SECRETS_KEY" in error.error_message) == ("SecretKeyError", True)

        monkeypatch.setenv("CALLBOARD_SECRETS_KEY", new_key_text())
        with pytest.raises(callboard.Refused, match="is not the one"):
            async with callboard.serve(nats=server.url, data=tmp_path / "unused"):
                pass
    assert not list(tmp_path.rglob("secrets.key"))


def test_the_verbs_read_standard_input_and_change_nothing_unasked(cli, flows):
    def secret(*arguments, piped=""):
        command = [sys.executable, "-m", "callboard", "secret", *arguments, "--data", "d"]
        return subprocess.run(command, input=piped.encode(), cwd=cli.folder, capture_output=True, check=False)

    assert secret("upload", "DB", piped=f"\ufeff{VALUE}\r\n").returncode == 0
    assert stat.S_IMODE((cli.folder / "d" / "secrets.key").stat().st_mode) == 0o600
    replacing = cli("secret", "upload", "DB", "other", "--data", "d").refusal
    assert "warning" in replacing
    assert "--force" in replacing
    sealed = secret("encrypt", piped="second-value").stdout.decode()
    flow = flows.write(
        flows.task("builtin.secret.upload", secret_name="TWO", encrypted_secret="{{ sealed }}"),
        flows.task("fingerprint", which="DB"),
        flows.task("fingerprint", which="TWO"),
        input={"sealed": None},
    )
    done = cli("run", flow, "--with", __file__, "--data", "d", "--input", f'{{"sealed": {sealed}}}')
    assert done.output[1:] == [digest(VALUE), digest("second-value")]
    assert secret("delete", "DB", "--force").returncode == 0
    assert cli("secret", "list", "--data", "d").output == ["TWO"]


async def test_a_store_whose_key_is_lost_says_so_until_it_is_reset(cli):
    data = cli.folder / "d"
    async with callboard.serve(data=data) as board:
        await board.secrets.put("DB", VALUE)
    (data / "secrets.key").unlink()

    with pytest.raises(callboard.Refused, match=r"secrets\.key back"):
        async with callboard.serve(data=data):
            pass
    assert cli("secret", "reset", "--force", "--data", data).output == {"deleted": 1}
    async with callboard.serve(data=data) as board:
        await board.secrets.put("DB", "new-value")
        assert await board.secrets.read("DB") == "new-value"


async def test_a_store_without_secrets_does_not_need_the_key_that_was_made_for_it(flows, tmp_path, monkeypatch):
    data, use = tmp_path / "d", flows.task("fingerprint", which='{{ encrypt("text", 60) }}')
    for change in (
        lambda: None,
        (data / "secrets.key").unlink,
        lambda: monkeypatch.setenv("CALLBOARD_SECRETS_KEY", "k" * 32),
    ):
        change()
        async with callboard.serve(fingerprint, data=data) as board:
            assert await flows.run(board, use) == [digest("text")]
