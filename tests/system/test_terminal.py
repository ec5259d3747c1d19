"""`status`, `top`, the help, the manual and completion, in a real terminal and shell."""

import json
import os
import re
import shlex
import signal
from collections.abc import Iterator
from pathlib import Path

import pytest
from harness.environment import SYSTOLE, SYSTOLED
from harness.processes import Json, Process, run_command, wait_until
from harness.testbed import Node, Testbed, format_peer_table

Fleet = tuple[Node, Process]


class Terminal:
    """A private tmux server, with one window."""

    def __init__(self, testbed: Testbed) -> None:
        self.socket = testbed.directory / "tmux"
        self.screen = ""

    def run_tmux(self, *arguments: str, check: bool = True) -> str:
        return run_command("tmux", "-u", "-f", os.devnull, "-S", self.socket, *arguments, check=check).stdout

    def start(self, command: str, variables: str = "") -> None:
        line = f"env -u NO_COLOR LC_ALL=C.UTF-8 {variables} {shlex.quote(str(SYSTOLE))} {command}"
        self.run_tmux("new-session", "-d", "-x", "120", "-y", "30", f'{line}; echo "ended with $?"; exec cat')

    def press_keys(self, *keys: str) -> None:
        self.run_tmux("send-keys", *keys)

    def await_pattern(self, pattern: str) -> str:
        """Waits until the screen matches `pattern`, and returns the screen."""
        def screen_matches() -> bool:
            self.screen = self.run_tmux("capture-pane", "-p")
            return re.search(pattern, self.screen, re.M) is not None
        wait_until(screen_matches, pattern)
        return self.screen

    def has_colour(self) -> bool:
        return re.search(r"\x1b\[[\d;]*3[1-3]m", self.run_tmux("capture-pane", "-p", "-e")) is not None


@pytest.fixture
def terminal(testbed: Testbed) -> Iterator[Terminal]:
    new_terminal = Terminal(testbed)
    yield new_terminal
    print(new_terminal.screen)
    new_terminal.run_tmux("kill-server", check=False)


@pytest.fixture
def fleet(testbed: Testbed) -> Fleet:
    """300 peers, of which p-40 to p-42 are suspect."""
    a, swarm = testbed.start_fleet(300, interval="100ms")
    swarm.write_line("kill 40-42")
    wait_until(lambda: a.get_state_counts()["suspect"] == 3)
    return a, swarm


def get_peer_rows(text: str) -> list[str]:
    return re.findall(r"^p-\d+", text, re.M)


def test_status_summarises_filters_and_sorts(fleet: Fleet) -> None:
    summary = run_command(SYSTOLE, "status")
    assert "300 peer(s): " in summary.stdout and "3 suspect" in summary.stdout and "\x1b" not in summary.stdout
    assert len(get_peer_rows(summary.stdout)) == 20 and sorted(get_peer_rows(summary.stdout)[:3]) == [
        "p-40",
        "p-41",
        "p-42",
    ]
    assert "280 more" in summary.stderr
    assert len(get_peer_rows(run_command(SYSTOLE, "status", "--all").stdout)) == 300
    assert len(get_peer_rows(run_command(SYSTOLE, "status", "p-1*").stdout)) == 111
    assert run_command(SYSTOLE, "status", "--state", "Suspect,dead", "--names").stdout == "p-40\np-41\np-42\n"
    assert get_peer_rows(run_command(SYSTOLE, "status", "--sort", "name", "--reverse", "--limit", "2").stdout) == [
        "p-299",
        "p-298",
    ]
    report = json.loads(run_command(SYSTOLE, "status", "--state", "suspect", "p-41", "p-7", "--json").stdout)
    assert [peer["name"] for peer in report["peers"]] == ["p-41"]
    assert report["matched"] == 1 and sum(report["states"].values()) == 300
    assert run_command("sh", "-c", '"$0" status --json | head -c 1', SYSTOLE).stderr == ""
    assert "cannot write" in run_command("sh", "-c", '"$0" status >/dev/full', SYSTOLE, check=False).stderr


def test_status_explains_one_peer(fleet: Fleet) -> None:
    text = run_command(SYSTOLE, "status", "p-41").stdout
    for pattern in (r"^p-41 is suspect \(timeout\)", "why +no heartbeat came", r"since +\d\d:.* ago",
                    r"suspect after [\d.]+m?s \(level 8.0\)", "promised every 100ms",
                    r"transitions .* suspect \(timeout\)\n.* late \(overdue\)"):
        assert re.search(pattern, text), text
    [peer_status] = json.loads(run_command(SYSTOLE, "status", "p-41", "--json").stdout)["peers"]
    assert peer_status["history"][-1] == {"to": "suspect", "reason": "timeout", "time_ns": peer_status["since_ns"]}
    missing = run_command(SYSTOLE, "status", "p-300", check=False)
    assert missing.returncode == 1 and "no peer named" in missing.stderr

    fleet[0].process.send_signal(signal.SIGSTOP)
    wait_until(lambda: "frozen" in run_command(SYSTOLE, "status", "p-7", check=False).stdout)
    assert (
        run_command(SYSTOLE, "status", "p-7", check=False).returncode
        == run_command(SYSTOLE, "top", check=False).returncode
        == 3
    )


@pytest.mark.parametrize("command", ["status", "top"])
@pytest.mark.parametrize("variables", ["", "NO_COLOR=1"])
def test_a_terminal_gets_colour_unless_no_color_is_set(testbed: Testbed, terminal: Terminal, command: str,
                                                       variables: str) -> None:
    testbed.create_node("a").start()
    terminal.start(command, variables)
    terminal.await_pattern("node a: running")
    assert terminal.has_colour() == (not variables)


def test_top_key_bindings(fleet: Fleet, terminal: Terminal) -> None:
    a, swarm = fleet
    terminal.start("top --every 100ms")
    assert sorted(get_peer_rows(terminal.await_pattern(r"^300 peers .* 3 suspect"))[:3]) == ["p-40", "p-41", "p-42"]
    terminal.await_pattern(r"^p-41 +suspect .*■{10} .*▇$")
    terminal.await_pattern(r"^0 +any .* \d+% +[1-9]\d{3} ")

    swarm.write_line("kill 299")
    terminal.await_pattern(r"^p-299 +suspect")
    terminal.press_keys("/", "-29", "Enter", "s")
    assert get_peer_rows(terminal.await_pattern("1/11 by name, like -29")) == [
        "p-29",
        *(f"p-29{digit}" for digit in range(10)),
    ]
    terminal.press_keys("r", "Down", "Up", "Enter")
    terminal.await_pattern(r"p-299 is suspect \(timeout\)\n +why")
    swarm.write_line("restart 299")
    terminal.await_pattern(r"p-299 is alive")
    terminal.press_keys("Enter", "r", "Escape")
    terminal.await_pattern("1/300 by name ")
    terminal.press_keys(*["NPage"] * 20)
    assert get_peer_rows(terminal.await_pattern("300/300"))[-1] == "p-299"
    terminal.press_keys("t")
    terminal.await_pattern("1/3 by name, not alive")

    for width, height in (20, 3), (1, 1), (60, 12):
        terminal.run_tmux("resize-window", "-x", str(width), "-y", str(height))
    terminal.await_pattern(r"^PEER +STATE +LEVEL +LAST \d+s$")
    a.kill()
    terminal.await_pattern("node a: stale")
    a.start()
    terminal.await_pattern(f"node a: running .*pid {a.process.popen.pid}")
    terminal.press_keys("q")
    assert "PEER" not in terminal.await_pattern("ended with 0")


def test_top_exits_when_its_terminal_closes(testbed: Testbed) -> None:
    testbed.create_node("a").start()
    master_fd, slave_fd = os.openpty()
    top_process = testbed.spawn(
        ["bash", "-c", f'TERM=xterm exec "$0" top <&{slave_fd} >&{slave_fd}', SYSTOLE], pass_fds=[slave_fd]
    )
    os.close(slave_fd)
    assert os.read(master_fd, 1)
    os.close(master_fd)
    assert top_process.wait() == 0


def test_the_load_of_a_busy_polling_core_excludes_empty_polls(testbed: Testbed) -> None:
    core = max(os.sched_getaffinity(0))
    a, swarm = testbed.start_fleet(500, io_configs=(f"cores = [{core}]", ""))

    def get_shard_status() -> Json:
        return json.loads(run_command(SYSTOLE, "top", "--json").stdout)["shards"][0]

    assert a.get_status()["shards"][0]["core"] == core
    wait_until(
        lambda: (shard := get_shard_status())["load"] > 0.002 and 9_000 < shard["heartbeats_per_second"] < 12_000
    )
    swarm.stop()
    wait_until(lambda: get_shard_status()["load"] < 0.001)


def parse_commands(help_text: str) -> list[str]:
    section = re.search(r"^Commands:\n((?: .*\n)+)", help_text, re.M)
    return re.findall(r"^  (\S+)", section[1], re.M) if section else []


def get_completions(program: Path, line: str) -> list[str]:
    script = ('. /usr/share/bash-completion/bash_completion; . <("$0" --print-completion); '
              'COMP_LINE=$1; COMP_POINT=${#1}; read -ra COMP_WORDS <<<"$1"; [[ $1 == *" " ]] && COMP_WORDS+=(""); '
              'COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); "_${0##*/}" "$0"; printf "%s\\n" "${COMPREPLY[@]}"')
    return sorted(run_command("bash", "-c", script, program, line).stdout.split())


@pytest.mark.parametrize("program", [SYSTOLE, SYSTOLED], ids=["systole", "systoled"])
def test_every_command_and_option_is_in_the_help_the_manual_and_completion(program: Path) -> None:
    manual = run_command("man", "--warnings", "--local-file", "-", input=run_command(program, "--print-manual").stdout,
                         env={**os.environ, "LC_ALL": "C.UTF-8", "MANWIDTH": "200"})
    assert manual.stderr == ""
    paths: list[list[str]] = [[]]
    for path in paths:
        text, name = run_command(program, *path, "--help").stdout, " ".join([program.name, *path])
        paths += [[*path, command] for command in parse_commands(text)]
        assert "Exit status:\n  0" in text and name in manual.stdout
        assert run_command(program, *path, "--no-such-option", check=False).returncode == 2
        options = set(re.findall(r"^  (?:-\w,)?(--[\w-]+)", text, re.M))
        assert options == set(get_completions(program, f"{name} --"))
        assert all(option in manual.stdout for option in options - {"--help"})
        assert not parse_commands(text) or get_completions(program, f"{name} ") == sorted(parse_commands(text))
    assert len(paths) > 10 or program == SYSTOLED


def test_completion_offers_values_nodes_and_peers(testbed: Testbed) -> None:
    other_node = testbed.create_node("other").start()
    testbed.create_node(
        "a", extra_config="".join(format_peer_table(name, other_node.address) for name in ("db1", "db2/pg", "web"))
    ).start()
    assert get_completions(SYSTOLE, "systole --node ") == ["a", "other"]
    assert get_completions(SYSTOLE, "systole --node a status d") == ["db1", "db2/pg"]
    assert get_completions(SYSTOLE, "systole status --state l") == ["late", "left"]
    assert get_completions(SYSTOLED, f"systoled --config {testbed.directory}/oth") == [
        f"{testbed.directory}/other.toml"
    ]


def test_an_unknown_command_is_reported() -> None:
    result = run_command(SYSTOLE, "stauts", check=False)
    assert result.returncode == 2 and 'no command "stauts"' in result.stderr
