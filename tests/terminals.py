"""A person at a terminal: pexpect presses the keys, and a headless terminal shows what they would see."""

import contextlib
import termios

import pexpect
import pytest
from pyghostty import Terminal

DETACH = "\x1d"
_MODES = (7, 25, 1004, 1049, 2004, 2026)


class Person:
    def __init__(self, fleet, arguments, cols, rows, env):
        self.fleet, self.raw = fleet, b""
        self.terminal = Terminal(cols, rows)
        self._modes = self._current_modes()
        # The shell outlasts the command, so that the terminal's settings can be read afterwards.
        script = 'echo; read -r _; "$@" <&0 & echo "pid $!" >"$PID_FILE"; wait $!; echo "exit $?."; read -r _'
        self._pid_file = fleet.root / f"pid-{id(self)}"
        self.child = pexpect.spawn(
            "/bin/bash",
            ["-c", script, "bash", fleet.executable, *arguments],
            env=fleet.env | env | {"PID_FILE": str(self._pid_file)},
            cwd=fleet.project,
            dimensions=(rows, cols),
        )
        self.child.delaybeforesend = None
        self.child.expect("\n")
        self._settings = termios.tcgetattr(self.child.child_fd)
        self.child.send("\n")

    @property
    def pid(self):
        return int(self._pid_file.read_text().split()[1])

    def _current_modes(self):
        return {mode: self.terminal.mode(mode) for mode in _MODES}

    def screen(self):
        with contextlib.suppress(pexpect.TIMEOUT, pexpect.EOF):
            while True:
                output = self.child.read_nonblocking(65536, 0)
                self.raw += output
                self.terminal.feed(output)
        return self.terminal.text()

    def sees(self, wanted):
        """Waits for a text, or for a condition on the screen."""
        try:
            self.fleet.wait_until(lambda: wanted(self.screen()) if callable(wanted) else wanted in self.screen(), 30)
        except TimeoutError:
            pytest.fail(f"{wanted!r} never showed on:\n{self.screen()}")
        return self.terminal.text()

    def types(self, keys):
        self.child.send(keys)

    def says(self, prompt):
        self.types(prompt)
        self.sees(prompt)
        self.types("\r")

    def confirms(self, until):
        """A new dialog ignores keys at first, so Enter may be needed more than once."""
        self.sees(lambda screen: until in screen or ("Do you want to proceed?" in screen and self.types("\r")))

    def resizes(self, cols, rows):
        self.terminal.resize(cols, rows)
        self.child.setwinsize(rows, cols)

    def is_back_at_the_shell(self, status=0):
        screen = self.sees(f"exit {status}.")
        assert termios.tcgetattr(self.child.child_fd) == self._settings
        assert self._current_modes() == self._modes
        return screen

    def leaves(self):
        self.child.close(force=True)
        self.terminal.close()


@pytest.fixture
def person(fleet):
    people = []

    def runs(*arguments, cols=100, rows=30, **env):
        people.append(Person(fleet, arguments, cols, rows, env))
        return people[-1]

    yield runs
    for one in people:
        one.leaves()
