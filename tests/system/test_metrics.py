"""Prometheus metrics, the log and systemd notifications."""

import json
import os
import re
import signal
import socket
import time
import urllib.parse
import urllib.request
from pathlib import Path

import pytest
from harness.environment import DEFAULT_TIMEOUT, SYSTOLED
from harness.processes import Json, run_command, wait_until
from harness.testbed import Node, Testbed
from test_group import create_loopback_group, find_free_tcp_addresses, start_group

TEST_DIRECTORY = Path(__file__).parent
DEPLOY_DIRECTORY = TEST_DIRECTORY.parents[1] / "deploy"


def fetch_url(url: str) -> str:
    """Returns the response body, or an empty string if the request fails."""
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            url, timeout=DEFAULT_TIMEOUT
        ) as response:
            return response.read().decode()
    except OSError:
        return ""


def scrape_metrics(address: str) -> dict[str, float]:
    lines = (line.rsplit(" ", 1) for line in fetch_url(f"http://{address}/metrics").splitlines() if line[0] != "#")
    return {series: float(value) for series, value in lines}


def format_metrics_table(address: str, peers: str = "") -> str:
    return f'[metrics]\nlisten = "{address}"\npeers = [{peers}]\n'


def test_the_series_reflect_peer_states(testbed: Testbed) -> None:
    address = find_free_tcp_addresses("m")["m"]
    _, swarm = testbed.start_fleet(200, format_metrics_table(address, '"p-7", "p-19?"'))
    swarm.write_line("kill 0-9")
    samples = wait_until(
        lambda: (scraped := scrape_metrics(address))['systole_peers{state="suspect"}'] == 10 and scraped or {}
    )
    assert sum(value for series, value in samples.items() if series.startswith("systole_peers{")) == 200
    assert samples['systole_transitions_total{to="suspect"}'] >= 10
    assert (
        samples['systole_peer_state{peer="p-7",state="suspect"}'] == 1
        and samples['systole_peer_level{peer="p-7"}'] > 7.9
    )
    assert (
        samples['systole_peer_silence_seconds{peer="p-7"}']
        >= samples['systole_peer_timeout_seconds{peer="p-7"}']
        > 0.05
    )
    assert sum(series.startswith("systole_peer_level") for series in samples) == 11
    assert (
        0
        < samples['systole_shard_busy_seconds_total{shard="0"}']
        < time.time() - samples["systole_start_time_seconds"] + 1
    )


def test_only_a_configured_node_listens_and_a_port_in_use_is_reported(testbed: Testbed) -> None:
    node_without_metrics = testbed.create_node("a").start()
    assert (
        f"pid={node_without_metrics.process.popen.pid},"
        not in run_command("ss", "--listening", "--tcp", "--processes").stdout
    )
    with socket.create_server(("::1", 0), family=socket.AF_INET6) as conflicting_socket:
        address = f"[::1]:{conflicting_socket.getsockname()[1]}"
        node = testbed.create_node("b", extra_config=format_metrics_table(address))
        assert f"cannot serve metrics on {address}" in run_command(SYSTOLED, "-c", node.config_path, check=False).stderr
    node.start()
    idle_connections = [socket.create_connection(("::1", int(address.rsplit(":", 1)[1]))) for _ in range(50)]
    idle_connections[0].sendall(b"\xff" * 1000 + b"\r\n\r\n")
    assert not fetch_url(f"http://{address}/other")
    series = scrape_metrics(address)
    assert series['systole_shard_running{shard="0"}'] == 1 and not any("peer=" in name for name in series)
    assert node.process.stop() == 0
    node.start()
    assert scrape_metrics(address)


def test_promtool_finds_that_each_alert_fires_when_it_should() -> None:
    run_command("promtool", "test", "rules", TEST_DIRECTORY / "alerts_test.yml")
    names = set(re.findall(r"alert: (\w+)", (DEPLOY_DIRECTORY / "alerts.yml").read_text()))
    assert names == set(re.findall(r'alertname="(\w+)"', (TEST_DIRECTORY / "alerts_test.yml").read_text()))


def test_prometheus_scrapes_a_group_and_answers_every_query(testbed: Testbed) -> None:
    addresses = find_free_tcp_addresses("mp")
    config = testbed.directory / "prometheus.yml"
    config.write_text(json.dumps({
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": [str(DEPLOY_DIRECTORY / "alerts.yml")],
        "scrape_configs": [{"job_name": "systole", "static_configs": [{"targets": [addresses["m"]]}]}]}))
    testbed.spawn(["prometheus", "--config.file", config, "--web.listen-address", addresses["p"],
                   "--storage.tsdb.path", testbed.directory / "tsdb"])
    db = testbed.create_node("db")
    monitors = create_loopback_group(testbed, db)
    monitors[0].config_path.write_text(
        monitors[0].config_path.read_text() + format_metrics_table(addresses["m"], '"*"')
    )
    start_group(monitors, db)

    def run_query(expression: str) -> list[Json]:
        response = fetch_url(f"http://{addresses['p']}/api/v1/query?" + urllib.parse.urlencode({"query": expression}))
        return json.loads(response)["data"]["result"] if response else []

    text = fetch_url(f"http://{addresses['m']}/metrics")
    run_command("promtool", "check", "metrics", input=text)
    served_metrics = set(re.findall(r"# TYPE (systole_\w+)", text))
    assert served_metrics >= set(re.findall(r"systole_\w+", (DEPLOY_DIRECTORY / "alerts.yml").read_text()))
    assert served_metrics == set(
        re.findall(r"`(systole_\w+)`", (DEPLOY_DIRECTORY.parent / "docs/monitoring.md").read_text())
    )

    db.kill()
    wait_until(lambda: run_query("systole_group_failed_peers == 1"))
    wait_until(lambda: run_query('ALERTS{alertname="SystolePeerFailed", peer="db"}'))
    panels = json.loads((DEPLOY_DIRECTORY / "dashboard.json").read_text())["panels"]
    expressions = [target["expr"] for panel in panels for target in panel.get("targets", [])]
    assert len(expressions) > 20
    for expression in expressions:
        expanded = expression.replace("$instance", ".+").replace("$__rate_interval", "1m")
        wait_until(lambda: run_query(expanded), expanded)


def test_a_failure_and_a_recovery_are_logged(testbed: Testbed) -> None:
    a, b = testbed.start_pair()
    b.kill()
    wait_until(lambda: a.process.has_logged("[warning] peer b is suspect (timeout)"))
    b.start()
    wait_until(lambda: a.process.has_logged("[info] peer b is alive (restarted)"))


def test_the_log_stays_short_when_a_hundred_thousand_peers_fail(testbed: Testbed) -> None:
    def format_memif_config(role: str) -> str:
        return (f'driver = "dpdk"\n[io.dpdk]\ndevice = "net_memif0,role={role},socket={testbed.directory}/memif,'
                'socket-abstract=no,rsize=14,bsize=256"')
    address = find_free_tcp_addresses("m")["m"]
    a, swarm = testbed.start_fleet(
        100_000,
        format_metrics_table(address, '"*"'),
        (format_memif_config("client"), format_memif_config("server")),
        ("198.18.0.1:7380", "198.18.0.2:7380"),
        interval="500ms",
    )
    swarm.write_line("kill all")
    wait_until(lambda: a.get_state_counts()["suspect"] == 100_000)
    series = scrape_metrics(address)
    assert series['systole_transitions_total{to="suspect"}'] >= 100_000
    assert series["systole_omitted_peers"] == 50_000
    assert a.process.stop() == 0
    assert a.process.has_logged("now 100000 suspect") and len(a.process.stderr_lines) < 80


def test_a_full_log_pipe_does_not_block_the_daemon(testbed: Testbed) -> None:
    node = testbed.create_node("a")
    reader, writer = os.pipe2(os.O_NONBLOCK)
    with pytest.raises(BlockingIOError):
        while True:
            os.write(writer, bytes(4096))
    os.set_blocking(writer, True)
    daemon = testbed.spawn(
        ["bash", "-c", f'exec "$0" -c "$1" 2>&{writer}', SYSTOLED, node.config_path], pass_fds=[writer]
    )
    wait_until(lambda: node.get_status()["engine"] == "running")
    daemon.send_signal(signal.SIGTERM)
    wait_until(lambda: node.get_status()["engine"] == "stopped")
    os.close(reader)
    os.close(writer)


class MockSystemd:
    """Receives the sd_notify messages of `node` on NOTIFY_SOCKET."""

    def __init__(self, node: Node, monkeypatch: pytest.MonkeyPatch) -> None:
        path = node.testbed.directory / "notify"
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(str(path))
        self.socket.settimeout(DEFAULT_TIMEOUT)
        monkeypatch.setenv("NOTIFY_SOCKET", str(path))
        monkeypatch.setenv("WATCHDOG_USEC", "400000")

    def receive_message(self) -> str:
        return self.socket.recv(4096).decode()

    def await_message(self, expected_text: str) -> None:
        wait_until(lambda: expected_text in self.receive_message(), expected_text)


def test_the_watchdog_is_notified_only_while_the_poll_loop_runs(privileged: None, testbed: Testbed,
                                                                monkeypatch: pytest.MonkeyPatch) -> None:
    node = testbed.create_node("a")
    systemd = MockSystemd(node, monkeypatch)
    node.start()
    systemd.await_message("READY=1")
    assert node.get_status()["engine"] == "running"
    systemd.await_message("WATCHDOG=1")

    shard_thread_id = next(task.name for task in Path(f"/proc/{node.process.popen.pid}/task").iterdir()
                           if (task / "comm").read_text() == "systole-shard\n")
    tracer = testbed.spawn(
        ["strace", "-o", os.devnull, "-p", shard_thread_id, "-e", "inject=io_uring_enter:delay_enter=100s"]
    )
    systemd.await_message("stalled")
    assert not any("WATCHDOG" in systemd.receive_message() for _ in range(5))
    wait_until(lambda: node.process.has_logged("the poll loop has stalled"))
    tracer.stop(signal.SIGKILL)
    systemd.await_message("WATCHDOG=1")
    node.process.send_signal(signal.SIGTERM)
    systemd.await_message("STOPPING=1")
