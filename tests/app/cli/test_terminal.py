"""What `run` draws when standard error is a terminal."""

import os
import pty
import re
import signal
import termios
from contextlib import suppress

import pytest

HEIGHT, WIDTH = 12, 100


class Terminal:
    def __init__(self, cli, *arguments):
        self._ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (HEIGHT, WIDTH))
        settings = {"TERM": "xterm", "LINES": str(HEIGHT), "COLUMNS": str(WIDTH), "PYTHONUTF8": "1"}
        self.command = cli.start("run", *arguments, stderr=theirs, **settings)
        os.close(theirs)
        self.received = b""

    def read_until(self, text):
        while text not in "\n".join(self.lines):
            assert self._read(), self.lines
        return self.lines

    def read_to_end(self):
        while self._read():
            pass
        return self.lines

    def close(self):
        os.close(self._ours)

    @property
    def lines(self):
        """The screen and what has scrolled off it, with runs of spaces made one."""
        lines, row = [""], 0
        for piece in re.findall(r"\x1b\[[0-9;?]*[A-Za-z]|\n|[^\x1b\r\n]+", self.received.decode(errors="ignore")):
            if piece == "\n":
                row += 1
                lines += [""] * (row == len(lines))
            elif piece == "\x1b[1A":
                row = max(row - 1, len(lines) - HEIGHT, 0)
            elif piece == "\x1b[2K":
                lines[row] = ""
            elif not piece.startswith("\x1b"):
                lines[row] += piece
        return [" ".join(line.split()) for line in lines if line.strip()]

    def _read(self):
        with suppress(OSError):  # How Linux tells that the other end is closed.
            self.received += (data := os.read(self._ours, 1 << 16))
            return bool(data)
        return False


@pytest.fixture
def on_terminal(cli):
    terminals = []

    def on_terminal(body, *options):
        terminals.append(Terminal(cli, cli.workflow(body), *options))
        return terminals[-1]

    yield on_terminal
    for terminal in terminals:
        terminal.close()


def test_logged_values_and_each_task_stay_on_the_screen(on_terminal):
    terminal = on_terminal("""
        output: done
        main:
          tasks:
            - {task_name: weigh, set: [{grams#: 500}]}
            - {task_name: sift, skip_if: true, set: []}
            - loop:
                in: [1, 2, 3]
                do: {task_name: knead, wait_for: {timeout_sec: 0.01}}
    """)
    assert terminal.read_to_end() == ["grams: 500", "✓ weigh line 5", "✓ knead line 9 3 times"]
    assert terminal.command.output == "done"


def test_a_failure_marks_its_task_and_then_gives_the_line_and_the_cause(on_terminal):
    terminal = on_terminal("""
        main:
          task_name: bake
          raise: {error_type: Burnt, message: too hot}
    """)
    assert terminal.read_to_end() == [
        "✗ bake line 3 Burnt",
        "flow.yaml:3:3: bake failed",
        "3 | task_name: bake",
        "Burnt: too hot",
    ]
    assert terminal.command.code == 1


def test_a_caught_failure_is_still_counted_after_later_successes(on_terminal):
    terminal = on_terminal("""
        main:
          loop:
            in: [0, 1, 2]
            do: {task_name: share, set: [{each: '{{ 6 / item }}'}], on_error: {catch: true}}
    """)
    assert terminal.read_to_end() == ["✗ share line 5 3 times 1 failed: ZeroDivisionError"]


def test_a_waiting_machine_shows_its_state_and_an_interrupt_gives_the_cursor_back(on_terminal):
    terminal = on_terminal("""
        main:
          task_name: oven
          state_machine:
            initial_state: heating
            states: [{name: heating, timeout_sec: 3600}, {name: hot, is_terminal: true}]
            transitions: [{to_state: hot, trigger: {event_type: ready}}]
    """)
    assert terminal.read_until("waiting for 'ready'")[:2] == ["• oven line 3", "→ heating state"]
    terminal.command.process.send_signal(signal.SIGINT)
    assert terminal.read_to_end() == ["- oven line 3", "→ heating state"]
    assert terminal.received.rfind(b"\x1b[?25h") > terminal.received.rfind(b"\x1b[?25l")


def test_a_loop_taller_than_the_terminal_leaves_one_line_for_each_task(on_terminal):
    steps = ", ".join(f"{{task_name: t{n}, wait_for: {{timeout_sec: 0.005}}}}" for n in range(2 * HEIGHT))
    terminal = on_terminal(f"main: {{loop: {{in: [1, 2, 3], do: {{tasks: [{steps}]}}}}}}")
    assert terminal.read_to_end() == [f"✓ t{n} line 2 3 times" for n in range(2 * HEIGHT)]


def test_logged_text_is_shown_as_text(on_terminal):
    terminal = on_terminal("main: {set: [{note#: '{{ text }}'}]}", "-i", r'{"text": "[bold]hi \u001b[2J"}')
    assert terminal.read_to_end()[0] == r"note: [bold]hi \x1b[2J"
