"""`callboard.serve`: a node in the user's own program."""

import inspect
import subprocess
import sys

import aiohttp
import pytest
from support.waiting import PATIENCE_SEC

import callboard
from callboard.cli.commands.server import serve as serve_command
from callboard.serving import ServeOptions
from callboard.web.address import url_file

PROGRAM = """
    import asyncio, os, callboard

    @callboard.activity
    def pid():
        return os.getpid()

    @callboard.workflow
    async def where(ctx):
        return await ctx.call(pid)

    async def main():
        settings = dict(namespace="own", workers=2, lease="2s", routes=dict(far="away"))
        async with callboard.serve(where, data="data", **settings) as board:
            pids = set()
            while len(pids) < 2:
                pids.add(await board.execute(where))

    if {}:
        asyncio.run(main())
"""


@callboard.workflow
async def greet(ctx, name: str):
    return f"Hello, {name}"


def test_it_takes_every_option_of_the_command():
    keywords = {*inspect.signature(callboard.serve).parameters, *ServeOptions.__annotations__}

    assert {option.name for option in serve_command.params} - {"extras", "profile"} <= keywords


async def test_it_serves_http_where_it_is_told_to(tmp_path):
    async with callboard.serve(greet, data=tmp_path, http="127.0.0.1:0", lease="2s") as board:
        async with (
            aiohttp.ClientSession() as client,
            client.get(f"{url_file(tmp_path).read_text()}/health/ready") as ready,
        ):
            assert ready.status == 200
        assert await board.execute(greet, "Ada") == "Hello, Ada"


@pytest.mark.parametrize(
    ("keywords", "error", "words"),
    [
        ({"leese": 2}, TypeError, "did you mean 'lease'"),
        ({"lease": "soon"}, callboard.Refused, "--lease"),
        ({"http": "nowhere"}, callboard.Refused, "HOST:PORT"),
        ({"workers": 0}, callboard.Refused, "--workers"),
        ({"workers": 2, "no_partitions": True}, callboard.Refused, "--no-partitions"),
    ],
)
async def test_a_wrong_setting_is_refused_before_anything_is_made(tmp_path, keywords, error, words):
    with pytest.raises(error, match=words):
        async with callboard.serve(data=tmp_path / "data", **keywords):
            pass

    assert not (tmp_path / "data").exists()


async def test_further_processes_cannot_be_given_a_local_function(tmp_path):
    @callboard.workflow
    async def local(ctx): ...

    with pytest.raises(callboard.Refused, match="top of its module"):
        async with callboard.serve(local, data=tmp_path, workers=2):
            pass


def run_program(cli, guard):
    arguments = [sys.executable, cli.write("program.py", PROGRAM.format(guard))]
    return subprocess.run(arguments, cwd=cli.folder, capture_output=True, text=True, timeout=PATIENCE_SEC, check=False)


def test_further_processes_load_the_programs_code_and_share_its_runs(cli):
    ended = run_program(cli, '__name__ == "__main__"')

    assert (ended.returncode, ended.stderr) == (0, "")


def test_a_program_that_would_start_processes_without_end_is_refused(cli):
    ended = run_program(cli, "True")

    assert ended.returncode == 1
    assert 'if __name__ == "__main__"' in ended.stderr


async def test_code_of_another_namespace_does_not_replace_an_activity(cli):
    code = "import callboard\n@callboard.activity\ndef charge(): return %r"
    async with callboard.memory(cli.folder / cli.write("shop.py", code % "shop")) as board:
        with pytest.raises(callboard.Refused, match="already an activity named 'charge'"):
            await board.deploy(cli.folder / cli.write("depot.py", code % "depot"), namespace="depot")
