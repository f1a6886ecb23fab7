"""Random workflows that do the same work in whatever order it is done, so that retries can be held to one result.

Each call of `work` has a name of its own: its place in the document, and the items of the loops around it.
"""

from itertools import count

from support.scenarios import header, work

_SELF = '{{ __sys_info__["workflow_id"] }}'


class Planner:
    def __init__(self, random, *, has_outages):
        self.random = random
        self.has_outages = has_outages
        self.functions = {}
        self.numbers = count()

    def scenario(self):
        main = self.sequence(4, "{{ path }}") | {"output": {"as": "result"}}
        document = {"context": {"path": ""}, "functions": self.functions, "main": main, "output": "{{ result }}"}
        return document | {"retries": 1000, "resend": True, "finished": None}

    def task(self, depth, path):
        leaves = (self.work, self.work, self.work, self.sleep, self.background)
        nodes = (self.sequence, self.parallel, self.parallel, self.loop, self.handled, self.child, self.machine)
        nodes += (self.race, self.handshake, self.helper)
        return self.random.choice((*nodes, *leaves) if depth > 0 else leaves)(depth - 1, path)

    def name(self, path):
        return f"{path}/{next(self.numbers)}"

    def work(self, depth, path):
        return work(self.name(path), fails=self.random.choice((0, 0, 1, 2)) * self.has_outages)

    def sleep(self, depth, path):
        return {"wait_for": {"timeout_sec": self.random.choice((0.5, 1, 3))}}

    def background(self, depth, path):
        call = {
            "activity": work(self.name(path))["activity"] | {"options": {"async_mode": True, "async_event_topic": "t"}}
        }
        collect = {
            "wait_for": {"event": {"topic": "t", "event_type": "{{ token }}"}},
            "output": {"data": "{{ _['data'] }}"},
        }
        tasks = [call | {"output": {"as": "token@"}}, self.work(depth, path), collect]
        return {"tasks": tasks, "output": {"data": "{{ _[1:] }}"}}

    def sequence(self, depth, path):
        return {"tasks": [self.task(depth, path) for _ in range(self.random.randint(2, 3))]}

    def parallel(self, depth, path):
        return self.sequence(depth, path) | {"props": {"execute_mode": "parallel"}}

    def race(self, depth, path):
        """Of one, since a loser's work would depend on the winner's speed."""
        return {"tasks": [self.task(depth, path)], "props": {"execute_mode": "parallel", "join_type": "any"}}

    def loop(self, depth, path):
        item, mode = f"item{depth}", self.random.choice(("sequential", "parallel"))
        do = self.task(depth, f"{path}:{{{{ {item} }}}}")
        return {"loop": {"in": [1, 2], "foreach": item, "execute_mode": mode, "do": do}}

    def handled(self, depth, path):
        return {"tasks": [self.task(depth, path)], "on_error": {"do": self.sleep(depth, path)}}

    def handshake(self, depth, path):
        topic = self.name(path)
        wait = {"wait_for": {"event": {"topic": topic}}, "output": {"data": "{{ _['data'] }}"}}
        send = {"tasks": [self.task(depth, path), {"emit_event": {"topic": topic, "data": 1}}, self.task(depth, path)]}
        return {"tasks": [wait, send], "props": {"execute_mode": "parallel"}}

    def call(self, main, path, mode, **more):
        functions, self.functions = self.functions, {}
        body = {"main": {"tasks": [main()], "output": {"as": "result"}}, "output": "{{ result }}"}
        inner, self.functions = self.functions, functions
        if mode == "function":
            name = f"f{next(self.numbers)}"
            self.functions |= inner | {name: body}
            return {"workflow": {"function": name, "input": {"path": path}}}
        child = {"header": header("child"), "functions": inner} | body
        return {"workflow": {"contents": [child], "mode": mode, "input": {"path": path, **more}}}

    def child(self, depth, path):
        mode = self.random.choice(("function", "inline", "sync", "sync"))
        return self.call(lambda: self.task(depth, "{{ path }}"), path, mode)

    def helper(self, depth, path):
        """An `async` child that reports back. Its own failure would reach nobody, so it has none."""
        topic = self.name(path)
        report = {"emit_event": {"target_workflow_id": "{{ parent }}", "topic": "{{ topic }}"}}
        steps = [work(self.name("{{ path }}")), self.sleep(depth, path), work(self.name("{{ path }}")), report]
        start = self.call(lambda: {"tasks": steps}, path, "async", parent=_SELF, topic=topic)
        tasks = [start, self.task(depth, path), {"wait_for": {"event": {"topic": topic}}}]
        return {"tasks": tasks, "output": {"data": "{{ _[1] }}"}}

    def machine(self, depth, path):
        """In a function, since callbacks do not see the items of loops."""

        def main():
            topic = self.name("{{ path }}")
            enter, leave, action = (self.task(depth - 1, "{{ path }}") for _ in range(3))
            states = [
                {"name": "a", "timeout_sec": 2, "on_exit": leave},
                {"name": "b", "on_enter": {"tasks": [enter, {"emit_event": {"topic": topic, "event_type": "go"}}]}},
                {"name": "z", "is_terminal": True},
            ]
            transitions = [
                {"from_state": "a", "to_state": "b", "trigger": {"event_type": "sys.timer"}},
                {"from_state": "b", "to_state": "z", "trigger": {"event_type": "go", "action": action}},
            ]
            machine = {"initial_state": "a", "event_source_topic": topic, "states": states, "transitions": transitions}
            return {"state_machine": machine}

        return self.call(main, path, "function")
