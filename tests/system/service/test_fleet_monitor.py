"""The fleet monitor among the examples, in real processes and as the page on entities describes it."""

import json
import re
import shlex
import shutil
from pathlib import Path

from support.dialect_documents import acting, step, workflow

ROOT = Path(__file__).parents[3]
GUIDE = (ROOT / "docs" / "guides/entities.md").read_text(encoding="utf-8")


def follow(node, block):
    for command, shown in re.findall(r"^\$ callboard (.+)\n([^$\n].*)?", block, re.MULTILINE):
        done = node(*shlex.split(command))
        assert done.code == 0, done.err
        assert not shown or done.output == json.loads(shown), command


def test_the_pumps_go_on_through_a_kill_and_take_the_changed_code(cli, serve):
    shutil.copytree(ROOT / "examples" / "fleet", cli.folder / "examples" / "fleet")
    file = re.search(r"^callboard serve (.+)", GUIDE, re.MULTILINE)[1]
    limit, field = re.search(r"write `(.+?)`, and give the class the field `(.+?)`", GUIDE).groups()
    before, after = re.findall(r"```console\n(.+?)```", GUIDE, re.DOTALL)
    node = serve(file)
    follow(node, before)
    silence_at = node("status", "pump:west").output["waiting"][0]["until"]

    node.kill()
    strict = (cli.folder / file).read_text().replace("highest: float = 0", "highest: str = ''")
    refused = cli("replay", "pump:west", cli.write("strict.py", strict), "--data", node.data).failure
    checked = cli("replay", "--workflow", "pump", "strict.py", "--data", node.data).failure
    assert sorted(checked["misfits"]) == ["pump:east", "pump:west"]
    assert "Expected `str`, got `float` - at `$.highest`" in refused["reason"]

    source = (cli.folder / file).read_text().replace("LIMIT_BAR = 8", limit)
    cli.write(file, source.replace("highest: float = 0\n", f"highest: float = 0\n    {field}\n"))
    node.start()
    follow(node, after)

    west = node("status", "pump:west", "--vars").output
    assert west["variables"] == {"state": "high", "readings": 1, "highest": 9}
    assert west["waiting"][0]["until"] == silence_at
    assert (cli.folder / "pages.log").read_text() == "pump:west: 9 bar\npump:east: 7 bar\n"


def test_steps_and_routes_start_a_pump_and_reach_it_through_its_trigger(cli, serve):
    def asking(event_type, **data):
        return {"subject": f"callboard.request.pumps.{event_type}", "data": {"pump": "north", **data}}

    steps = workflow(step("nats.request", **asking("reading", bar=3)), name="feed")
    routes = acting({"type": "activity", "name": "nats.request", "input": asking("report"), "result_schema": {}})
    files = cli.write("feed.json", json.dumps(steps)), cli.write("main.yaml", json.dumps(routes))
    node = serve(ROOT / "examples" / "fleet" / "pumps.py", *files)

    assert node("run", "feed").code == 0
    assert node("run", "main").output == {"state": "normal", "readings": 1, "highest": 3}
