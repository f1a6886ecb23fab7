import json

TOOLS = '''
    from callboard import activity

    @activity
    def weigh(grams: int, unit: str = "kg") -> str:
        """Says how heavy it is."""
        if activity.info().attempt < grams // 1000:
            raise RuntimeError("the scale wobbles")
        return f"{grams / 1000} {unit}"
'''
PLUGIN = """
    from callboard import activity

    @activity(name={name!r})
    async def greet(who: str) -> str:
        return f"hello, {{who}}"
"""


def install(cli, name):
    (cli.folder / "greeter-1.0.dist-info").mkdir()
    cli.write("greeter-1.0.dist-info/METADATA", "Name: greeter\nVersion: 1.0\n")
    cli.write("greeter-1.0.dist-info/entry_points.txt", "[callboard.activities]\nall = greeter\n")
    cli.write("greeter.py", PLUGIN.format(name=name))
    return {"PYTHONPATH": str(cli.folder)}


def test_an_activity_runs_in_memory_with_one_attempt_unless_a_policy_gives_more(cli):
    call = ("activity", "run", "weigh", "--with", cli.write("tools.py", TOOLS), "-i", '{"grams": 2000}')
    failed = cli(*call)

    assert failed.failure["error_type"] == "RuntimeError"
    assert failed.err.endswith("RuntimeError: the scale wobbles\n")
    assert cli(*call, "--retry-policy", '{"max_attempts": 2, "initial_interval_sec": 0}').output == "2.0 kg"


def test_mistakes_are_refused(cli):
    run = ("activity", "run", "--in-memory")

    assert "did you mean 'shell.run'?" in cli(*run, "shel.run").refusal
    assert "'command' is required" in cli(*run, "shell.run").refusal
    assert "max_attempt" in cli(*run, "builtin.now", "--retry-policy", '{"max_attempt": 2}').refusal
    assert cli("activity", "run", "builtin.now").code == 3


def test_the_servers_activities_are_listed_started_and_stopped(cli, serve):
    node = serve(cli.write("tools.py", TOOLS))

    (manifest,) = node("activity", "list", "weigh").output
    done = node("activity", "start", "weigh", "-i", '{"grams": 500}').out.strip()
    waiting = node("activity", "start", "builtin.delay", "-i", '{"duration": "1h"}').out.strip()

    assert manifest["description"] == "Says how heavy it is."
    assert manifest["input_schema"]["required"] == ["grams"]
    assert manifest["input_schema"]["properties"]["unit"] == {"type": "string", "default": "kg"}
    assert node("activity", "result", done).output == "0.5 kg"
    assert node("activity", "cancel", waiting).code == 0
    assert node("activity", "result", waiting).failure["error_type"] == "Cancelled"


def test_an_installed_packages_activities_need_no_flag(cli):
    environment = install(cli, "greeter.greet")
    flow = cli.workflow("""
        output: '{{ said }}'
        main: {activity: {type: greeter.greet, input: {who: Ana}}, output: {as: said}}
    """)

    listed = cli("activity", "list", "greeter.", "sql.query", **environment).output

    assert [manifest["activity_type"] for manifest in listed] == ["greeter.greet", "sql.query"]
    assert cli("run", flow, **environment).output == "hello, Ana"


def test_a_package_may_not_replace_a_built_in_type(cli):
    refusal = cli("activity", "list", **install(cli, "http.request")).refusal

    assert "of the package 'greeter' offers the activity 'http.request', but that name is taken" in refusal


def test_a_workflow_runs_as_one_activity_from_its_file_or_by_its_name(cli):
    step = {"type": "weigh", "properties": {"grams": "@input.grams", "outputKey": "weight"}}
    flow = cli.write("scale.json", json.dumps({"name": "scale", "definition": {"actions": [step]}}))
    call = ("--activity", "--data", "d", "-i", '{"grams": 500}')
    assert cli("run", flow, "--with", cli.write("tools.py", TOOLS), *call).output == {"weight": "0.5 kg"}

    node = cli.start("serve", "tools.py", "--data", "d", "--nats-port", "0")
    node.ready()
    assert cli("run", "scale", *call).output == {"weight": "0.5 kg"}
    assert cli("list", "--workflow", "scale", "--data", "d").output == []
    assert "--activity excludes" in cli("run", flow, "--activity", "--id", "a").refusal
    node.process.terminate()
    assert node.code == 0
