"""Short ways to write documents of the two dialects."""


def workflow(*actions, name="main", **more):
    return {"name": name, "definition": {"actions": list(actions), **more}}


def step(kind, /, **properties):
    return {"type": kind, "properties": properties}


def note(**values):
    """The language has no assignment, so this stores `[values]` under `noted` by matching it with nothing."""
    return step("matcher", left=[values], right=[], matchOn=["none"], outputUnmatchedLeft="noted")


def foreach(items, *body, **properties):
    return step("loop", mode="foreach", items_path=items, actions_to_execute=list(body), **properties)


def react(*tools, **properties):
    return step("loop", mode="react", objective="Tidy {{input.room}}", tools=list(tools), **properties)


def http_action(name, url, method="POST", **more):
    return {"action_name": name, "kind": "http", "url": url, "http_method": method, **more}


def table(name, **columns):
    return {"name": name, "fields": [{"name": column, "type": kind} for column, kind in columns.items()]}


def process(*tasks, name="main", **more):
    return {"name": name, "tasks": list(tasks), **more}


def task(name, action=None, switch="end", **more):
    return {"id": name, "switch": switch, **({"action": action} if action else {}), **more}


def acting(action, **more):
    """A process of one task, whose output is the action's result or else the error that it caught."""
    only = task("only", action, output="$: self.result", **({"on_error": [{"goto": "end"}]} | more))
    return process(only, output="$: error ?? outputs.only")


def fetch(url, **more):
    return {"type": "fetch", "url": url, "result_schema": {}, **more}


def required(**properties):
    schemas = {name: {"type": kind} if isinstance(kind, str) else kind for name, kind in properties.items()}
    return {"type": "object", "properties": schemas, "required": list(properties)}


def stop(way, code):
    return {way: {"code": code, "message": f"it is {code}"}}
