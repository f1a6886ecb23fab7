"""The fleet monitor among the examples, in real processes and as the page on entities describes it."""

import json
import re
import shutil

from support.dialect_documents import acting, step, workflow
from support.manual import PAGES, ROOT, block, blocks, runs

GUIDE = "docs/guides/entities.md"


@runs(serving=block(GUIDE, "callboard serve"), sessions=blocks(GUIDE, "console"))
def test_the_pumps_go_on_through_a_kill_and_take_the_changed_code(cli, serve, serving, sessions):
    shutil.copytree(ROOT / "examples" / "fleet", cli.folder / "examples" / "fleet")
    file = serving.text.removeprefix("callboard serve ").strip()
    limit, field = re.search(r"write `(.+?)`, and give the class the field `(.+?)`", PAGES[GUIDE]).groups()
    before, after = sessions
    node = serve(file)
    node.follow(before)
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
    node.follow(after)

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
