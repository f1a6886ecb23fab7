"""Random workflows that are valid and end: each wait has a limit, and a checkpoint restarts a run only once."""

from dataclasses import dataclass, replace

from support.scenarios import header, work

_NAMES = ("a", "b", "c")
_TYPES = ("red", "green", "set_facts")
_VALUES = (
    *("1", "'text'", "None", "2 ** 70", "float('nan')", "b'\\xff'", "chr(0xD800)", "range(3)", "[[]] * 2"),
    *("{'pear', 'fig', 'kiwi', 3}", "frozenset('hash')", "{(1, 2): {3}, None: ()}", "now() - began"),
    *("a", "b", "c", "[a, a]", "(b, log[-2:])", "{'k': c}", "str(b)", "len(log)", "list(tags)", "map(str, tags)"),
    *("{'x': 1, 'y': 2}.keys() | tags", "sorted(__context__)", "__sys_info__.get('state_machine')", "1 / 0", "now"),
)
_CHANGES = (
    *(
        "a.append(b)",
        "a.extend(a[:2])",
        "a.pop()",
        "a[0].append(1)",
        "b.update(k=a)",
        "b.setdefault('k', []).append(c)",
    ),
    *("c.add(len(log))", "tags.add(str(len(log)))", "tags.pop()", "[v.clear() for v in b.values()]"),
)
_CONDITIONS = ("True", "False", "len(log) % 2 == 0", "len(log) > 3", "bool(a)", "'k' in b", "c")
_CONTEXT = {"log": [], "began": "{{ now() }}", "a": [[0]], "b": {"k": []}, "c": "{{ {1} }}", "tags": "{{ set('xyz') }}"}
_OUTPUT = "{{ repr([log, a, b, c, tags, now() - began]) }}"
_SHARED = {name: f"{{{{ {name} }}}}" for name in _CONTEXT}
_SELF = '{{ __sys_info__["workflow_id"] }}'


@dataclass(frozen=True)
class _Place:
    depth: int
    signals: tuple = ("terminate",)
    in_function: bool = False

    def inside(self, *signals):
        return replace(self, depth=self.depth - 1, signals=self.signals + signals)

    def apart(self):
        return replace(self, depth=self.depth - 1, signals=("terminate",))


class Author:
    def __init__(self, random, *, has_outages=False):
        self.has_outages = has_outages
        """Whether to call activities that are down for a while, and to let more errors end the run."""
        self.random = random
        self.pick = random.choice
        self.can_race = self.maybe(0.4) or has_outages
        """Whether to use other runs and real activities, whose answers may overtake a run that works slowly."""

    def scenario(self):
        main = self.machine(_Place(3), is_main=True) if self.maybe(0.2) else self.tasks(_Place(4))
        return {
            "context": _CONTEXT,
            "functions": {"helper": {"main": self.task(_Place(2, in_function=True)), "output": _OUTPUT}},
            "main": main | {"on_error": self.handler(_Place(1)) | {"catch": not self.has_outages}},
            "output": _OUTPUT,
            "events": [[self.pick((0, 1, 2, 3, 5)), self.pick(_TYPES), {"f": n}] for n in range(self.pick((0, 3, 8)))],
        }

    def maybe(self, chance=0.5):
        return self.random.random() < chance

    def some(self, make, *arguments, most=3):
        return [make(*arguments) for _ in range(self.random.randint(1, most))]

    def expression(self, choices):
        return f"{{{{ {self.pick(choices)} }}}}"

    def write(self):
        value = self.expression(_VALUES)
        return self.pick(
            (
                {self.pick(_NAMES) + self.pick(("", "@")): value},
                {self.pick(("a", "a@")): "{{ a + [len(log)] }}"},
                {"{{ b['k'] }}": value},
                {"_changed": self.expression(_CHANGES)},
                {"_noted": f"{{{{ log.append({self.pick(_VALUES)}) }}}}"},
            )
        )

    def task(self, place):
        leaves = (self.set, self.set, self.raise_, self.emit, self.wait, self.wait, self.activity, self.checkpoint)
        nodes = (self.tasks, self.tasks, self.loop, self.switch, self.branches, self.machine, self.rules)
        calls = (self.workflow, self.request, self.entity if self.can_race else self.workflow)
        kinds = (*nodes, *nodes, *calls, *leaves) if place.depth > 0 else leaves
        task = self.pick(kinds)(place)
        if self.maybe(0.1):
            task["skip_if"] = self.expression(_CONDITIONS)
        if self.maybe(0.3):
            task.setdefault(
                "output", {"set": [self.write()], "data": self.expression(_VALUES), "as": self.pick(_NAMES)}
            )
        elif self.maybe():
            task.setdefault("output", {"set": [{"_noted": "{{ log.append(_) }}"}]})
        if self.maybe(0.7):
            task["on_error"] = self.handler(place)
        return task

    def handler(self, place):
        note = {"set": [{"_noted": "{{ log.append(_['error_type']) }}"}]}
        do = {"tasks": [self.task(place.inside()), note]} if place.depth > 0 and self.maybe(0.3) else note
        return {"catch": self.maybe(0.4 if self.has_outages else 0.9), "do": do}

    def set(self, place):
        return {"set": self.some(self.write)}

    def raise_(self, place):
        kind = self.pick(("error", "error", *place.signals))
        return {"raise": {"if": self.expression(_CONDITIONS), "type": kind, "message": self.expression(_VALUES)}}

    def emit(self, place):
        return {"emit_event": {"event_type": self.pick(_TYPES), "data": {"f": self.expression(_VALUES)}}}

    def wait(self, place):
        event = self.pick(
            (None, {}, {"event_type": self.pick(_TYPES)}, {"match_expression": "{{ len(log) % 2 == 0 }}"})
        )
        wait = {"timeout_sec": self.pick((0, 1, 2, 3))} | ({} if event is None else {"event": event})
        # The rest of an event holds ids and times, which differ from one run to the next.
        result = "_ and (_['event_type'] or '')[:5]"
        return {"wait_for": wait, "output": {"set": [{"_noted": f"{{{{ log.append({result}) }}}}"}], "data": None}}

    def activity(self, place):
        policy = {"max_attempts": 2, self.pick(("timeout_sec", "schedule_to_close_timeout_sec")): 2}
        call = {
            "type": "builtin.delay",
            "input": {"duration": self.pick((0, 1, 3))},
            "options": {"retry_policy": policy},
        }
        if self.can_race and self.maybe(0.4):
            call = {"type": "flaky", "input": {"failures": self.pick((0, 1, 3))}, "options": {}}
        if self.has_outages and self.maybe():
            call = work(self.pick(_NAMES), fails=self.pick((0, 1, 2)))["activity"] | {"options": {}}
        call["options"]["async_mode"] = self.maybe(0.3)
        return {"activity": call, "output": {"data": None}}

    def checkpoint(self, place):
        enforce = '{{ not __sys_info__["is_continue_as_new"] }}'
        return {"checkpoint": {"enforce": enforce, "serialize_context": self.maybe(0.8)}}

    def joining(self):
        return {"execute_mode": self.pick(("sequential", "parallel")), "join_type": self.pick(("all", "all", "any"))}

    def tasks(self, place):
        return {"props": self.joining(), "tasks": self.some(self.task, place.inside("exit"), most=4)}

    def loop(self, place):
        items = self.expression(("range(3)", "tags", "[[1], [2]]", "b"))
        do = self.task(place.inside("break", "continue"))
        return {"loop": {"in": items, "foreach": f"item{place.depth}", "do": do, **self.joining()}}

    def switch(self, place):
        case = {"match": [0, 2], "do": self.task(place.inside())}
        return {"switch": {"value": "{{ len(log) % 3 }}", "cases": [case], "default": self.task(place.inside())}}

    def branches(self, place):
        first = {"if": self.expression(_CONDITIONS), "do": self.task(place.inside())}
        return {"branches": [first, {"else": None, "do": self.task(place.inside())}]}

    def child(self, place):
        main = self.task(replace(place.apart(), in_function=True))
        return {"contents": [{"header": header("child"), "main": main, "output": _OUTPUT}], "input": _SHARED}

    def workflow(self, place):
        if not place.in_function and self.maybe(0.3):
            return {"workflow": {"function": "helper", "input": _SHARED}}
        mode = self.pick(("inline", "sync", "sync", "async", "detached")) if self.can_race else "inline"
        options = {"retry_policy": {"max_attempts": 2, "timeout_sec": 2}}
        return {"workflow": self.child(place) | {"mode": mode, "options": options}}

    def entity(self, place):
        return {
            "emit_event": {"target_workflow_id": "entity", "event_type": "red", "entity_workflow": self.child(place)}
        }

    def request(self, place):
        ask = {"request": {"target_workflow_id": _SELF, "topic": "ask", "timeout_sec": 2}, "output": {"data": 1}}
        take = {
            "wait_for": {"event": {"topic": "ask"}, "timeout_sec": 1},
            "output": {"data": "{{ _ }}", "as": "asked@"},
        }
        answer = [take, self.task(place.inside("exit")), {"emit_event": {"reply_to": "{{ asked }}"}}]
        return {"props": {"execute_mode": "parallel"}, "tasks": [ask, {"tasks": answer, "output": {"data": 2}}]}

    def paused_task(self, place):
        """The pause keeps a machine or an engine that feeds itself from going round for ever within one instant."""
        return {"tasks": [{"wait_for": {"timeout_sec": 1}}, self.task(place.apart())]}

    def machine(self, place, is_main=False):
        def callback():
            return self.paused_task(place) if self.maybe() else None

        def state(name):
            timers = [{"name": "t", "timeout_sec": self.pick((1, 2)), "max_timeout_attempts": self.pick((0, 2))}]
            written = {"name": name, "on_enter": callback(), "on_exit": callback(), "timers": timers, "timeout_sec": 2}
            if is_main:
                written["checkpoint_policy"] = {"event_count": 2, "timeout_sec": 3, "enforce": True}
                written["checkpoint_policy"] |= {"auto_resume": self.maybe(), "serialize_context": self.maybe(0.8)}
            return written

        def transition():
            event_type = self.pick((*_TYPES, "sys.timer", "sys.timer.t", "sys.timer.t.final", "{{ 'red' }}"))
            trigger = {"event_type": event_type, "condition": self.expression(_CONDITIONS[:-1]), "action": callback()}
            return {
                "from_state": self.pick((None, "p", "q")),
                "to_state": self.pick((None, *"pqz")),
                "trigger": trigger,
            }

        automatic = {"from_state": "p", "to_state": "q", "trigger": {"condition": self.expression(_CONDITIONS[:-1])}}
        states = [state("p"), state("q"), {"name": "z", "is_terminal": True}]
        transitions = [automatic, *self.some(transition, most=5)]
        return {"state_machine": {"initial_state": "p", "timeout_sec": 8, "states": states, "transitions": transitions}}

    def rules(self, place):
        def rule(number):
            value = self.paused_task(place) if self.maybe(0.3) else self.pick((1, [2], None))
            then = {"set_facts": [{self.pick("fgh"): value}], "actions": [self.set(place)]}
            condition = self.expression(("True", "f is None", "f != g", "g.pop() == 2"))
            return {"id": f"r{number}", "if": {"with_facts": ["f", "g"], "expression": condition}, "then": then}

        settings = {"facts": {"h": None}, "run_mode": self.pick(("forward", "backward")), "max_iterations": 3}
        settings |= {"fact_resolvers": {"g": self.paused_task(place)}, "keep_alive": self.maybe(), "timeout_sec": 3}
        rules = [rule(number) for number in range(self.pick((1, 3)))]
        return {"rules_engine": {"input": settings, "rules": rules}}
