"""The commands `record`, `replay` and `tune`, end to end."""

import csv
import json
import os
import signal
import subprocess
import time
import tomllib
from pathlib import Path

from harness.environment import BUILD_DIRECTORY, SYSTOLE
from harness.processes import Json, run_command, wait_until
from harness.testbed import Testbed, format_peer_table

TOLERANCE_NS = 6 * 50_000_000  # the default detector's timeouts differ by at most six intervals


def replay_trace(trace: Path, *options: str) -> Json:
    report: Json = json.loads(run_command(SYSTOLE, "replay", trace, "--json", *options).stdout)
    return report


def read_rows(trace: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(trace.read_text().splitlines())) if trace.exists() else []


def test_a_recording_replays_to_the_live_verdicts(testbed: Testbed) -> None:
    a, b = testbed.start_pair()
    trace = testbed.directory / "b.csv"
    recorder = testbed.spawn([SYSTOLE, "record", "b", "--node", "a", "-o", trace, "--json"])

    def await_more_rows() -> None:
        before = len(read_rows(trace))
        wait_until(lambda: len(read_rows(trace)) > before + 4)

    await_more_rows()
    watch = a.start_watch()
    for _ in range(2):
        b.process.send_signal(signal.SIGSTOP)
        watch.await_state("b", "suspect")
        time.sleep(2.2 * TOLERANCE_NS / 1e9)
        b.process.send_signal(signal.SIGCONT)
        await_more_rows()
    a.process.send_signal(signal.SIGSTOP)
    time.sleep(1)
    a.process.send_signal(signal.SIGCONT)
    wait_until(lambda: any(row["mark"] == "blind" for row in read_rows(trace)))
    watch.await_state("b", "alive")
    assert b.process.stop() == 0
    watch.await_state("b", "left")
    b.start()
    wait_until(lambda: any(row["mark"] == "start" for row in read_rows(trace)))
    assert recorder.stop(signal.SIGINT) == 0

    assert recorder.get_records() == [{"recorded": len(read_rows(trace)), "missed": 0}]
    events = watch.get_records()
    live_suspicions = [(event["time_ns"], next_event["time_ns"]) for event, next_event in zip(events, events[1:])
                       if event["to"] == "suspect" and next_event["reason"] != "restarted"]
    mistakes = replay_trace(trace, "--detector", "default", "--list-mistakes")["suspicions"]
    # Short suspicions, caused by stalls of this machine, may depend on detector history from before the recording.
    for start, end in live_suspicions:
        assert end - start < TOLERANCE_NS or any(start < mistake["until_ns"] <= end for mistake in mistakes)
    long_suspicion_ends = [
        mistake["until_ns"] for mistake in mistakes if mistake["until_ns"] - mistake["from_ns"] > TOLERANCE_NS
    ]
    assert len(long_suspicion_ends) >= 2
    assert all(any(start < until <= end for start, end in live_suspicions) for until in long_suspicion_ends)


def test_record_overwrites_no_file_and_exits_with_the_engine(testbed: Testbed) -> None:
    a, _ = testbed.start_pair()
    record_command = [str(SYSTOLE), "record", "--node", "a"]
    assert 'no peer named "c"' in run_command(*record_command, "c", check=False).stderr
    assert "File exists" in run_command(*record_command, "-o", a.config_path, check=False).stderr
    assert run_command(*record_command, "--for", "10ms").stdout.startswith("peer,incarnation,seq,arrival_ns")
    recorder = testbed.spawn(record_command)
    wait_until(lambda: len(recorder.stdout_lines) > 3)
    a.kill()
    assert recorder.wait() == 1
    assert recorder.has_logged("the engine stopped") and recorder.stdout_lines[-1].endswith("\n")


def test_captures_by_tcpdump_and_ping_replay(privileged: None, testbed: Testbed) -> None:
    host = testbed.create_host()
    b = testbed.create_node("b", "127.0.0.2:7380", host=host, interval="10ms").start()
    testbed.create_node("a", "127.0.0.1:7380", format_peer_table("b", b.address), host=host, interval="10ms").start()
    for interface in "lo", "any":
        capture = subprocess.run([*host.command_prefix, "tcpdump", "-i", interface, "--immediate-mode", "-c20", "-w-",
                                  "udp[17] = 16"], capture_output=True, check=True, timeout=30).stdout
        (testbed.directory / "b.pcap").write_bytes(capture)
        report = replay_trace(testbed.directory / "b.pcap", "--detector", "fixed", "--peer", "127.0.0.2")
        assert (report["heartbeats"] + report["ignored"], report["final_timeout_ns"]) == (20, 35_000_000)

    ping_output = host.run("ping -D -c 5 -i 0.02 127.0.0.2")
    table = run_command(SYSTOLE, "replay", "-", "--interval", "20ms", input=ping_output).stdout
    assert table.startswith("5 heartbeats") and "bertier" in table


def test_tune_prints_settings_that_the_daemon_accepts(testbed: Testbed) -> None:
    trace = "arrival_ms\n" + "".join(f"{50 * index + index % 7}\n" for index in range(20_000))
    tune_command = [str(SYSTOLE), "tune", "-", "--interval", "50ms", "--detect-within", "300ms"]
    settings = tomllib.loads(run_command(*tune_command, "--mistakes-per-hour", "30", input=trace).stdout)["defaults"]
    testbed.create_node("a", extra_config=f'detector = "{settings["detector"]}"', interval=settings["interval"]).start()

    short_trace_result = run_command(*tune_command, "--mistakes-per-hour", "0.1", input=trace, check=False)
    assert (short_trace_result.returncode, tomllib.loads(short_trace_result.stdout)) == (3, {}) \
        and "too short" in short_trace_result.stdout


def test_the_documented_program_builds_on_the_installed_headers_alone(tmp_path: Path) -> None:
    for source, target in json.loads(run_command("meson", "introspect", "--installed", BUILD_DIRECTORY).stdout).items():
        if "/include/" in target:
            copy = tmp_path / target.split("/include/")[-1]
            copy.parent.mkdir(parents=True, exist_ok=True)
            run_command("cp", "-r", source, copy)
    page = (Path(__file__).parents[2] / "docs/detectors.md").read_text()
    program = page.split("```cpp\n")[1].split("```")[0]
    run_command(
        "c++", "-std=c++20", "-Wall", "-Werror", "-I", tmp_path, "-xc++", "-", "-o", tmp_path / "own", input=program
    )
    assert run_command(tmp_path / "own").stdout == "suspect after 350 ms; level 4.8 after 250 ms\n"


def test_a_trace_ten_times_as_long_takes_no_more_memory() -> None:
    def measure_peak_kib(heartbeats: int, *options: str) -> int:
        command = [str(SYSTOLE), "replay", "-", "--interval", "1ms", "--detector", "phi", *options]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as child:
            assert child.stdin is not None
            child.stdin.write(b"arrival_ms\n")
            child.stdin.flush()
            subprocess.run(["seq", str(heartbeats)], stdout=child.stdin, check=True)
            status = Path("/proc", str(child.pid), "status").read_text()
        assert child.returncode == os.EX_OK
        return int(status.split("VmHWM:")[1].split()[0])

    for options in (), ("--mean-timeout", "4ms"):
        assert measure_peak_kib(1_000_000, *options) < measure_peak_kib(100_000, *options) + 1024
