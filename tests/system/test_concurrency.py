"""Exercises all threads of one daemon concurrently, so that the sanitizers can detect races."""

import os
import signal
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import pytest
from harness.environment import SYSTOLE
from harness.network import find_free_address
from harness.processes import run_command, wait_until
from harness.testbed import Testbed, format_peer_table
from test_group import await_agreement, find_free_tcp_addresses, format_group_table
from test_metrics import format_metrics_table, scrape_metrics

import systole


@pytest.mark.parametrize("shard_count", [0, 2], ids=["sleeping", "pinned"])
def test_peer_changes_services_scrapes_and_a_group_run_concurrently(testbed: Testbed, shard_count: int) -> None:
    members = find_free_tcp_addresses("abcm")
    metrics_address = members.pop("m")
    db, listen_address = testbed.create_node("db"), find_free_address()
    extra_config = format_peer_table("db", db.address.replace("127.0.0.1", "localhost"))
    cores = f"cores = {sorted(os.sched_getaffinity(0))[:shard_count]}" if shard_count else ""
    a = testbed.create_node(
        "a",
        listen_address,
        extra_config + format_group_table("a", members) + format_metrics_table(metrics_address, '"*"'),
        io_config=cores,
        interval="200ms",
    )
    b, c = (
        testbed.create_node(
            name,
            extra_config=extra_config + format_peer_table("a/job", listen_address) + format_group_table(name, members),
            interval="200ms",
        )
        for name in "bc"
    )
    for node in db, a, b, c:
        node.start()
    watch = a.start_watch()

    def add_and_remove_peers() -> None:
        with systole.Node("a") as node:
            for index in range(8):
                node.add_peer(f"db/{index}", db.address, detector="phi")
            for index in range(8):
                node.remove_peer(f"db/{index}")

    def reload_config() -> None:
        run_command(SYSTOLE, "reload", "--node", "a")

    def run_service() -> None:
        run_command(SYSTOLE, "exec", "--node", "a", "--service", "brief", "--", "true")

    def check_metrics() -> None:
        assert scrape_metrics(metrics_address)['systole_peers{state="left"}'] == 0

    finished = Event()
    with ThreadPoolExecutor(4) as pool:
        def repeat_task(task: Callable[[], None]) -> None:
            task()
            while not finished.wait(0.05):
                task()

        futures = [
            pool.submit(repeat_task, task) for task in (add_and_remove_peers, reload_config, run_service, check_metrics)
        ]
        try:
            job = testbed.spawn([sys.executable, Path(__file__).parent / "scripted_service.py", "a", "job", "10"])
            b.await_state("a/job", "alive")
            await_agreement([a, b, c], [])
            db.kill()
            job.stop(signal.SIGKILL)
            await_agreement([a, b, c], ["a/job", "db"])
            wait_until(lambda: "suspect" in watch.get_states("db"))
            db.start()
            await_agreement([a, b, c], ["a/job"])
            a.await_state("db", "alive")
        finally:
            finished.set()
    for future in futures:
        future.result()
    assert [node.process.stop() for node in (a, b, c, db)] == [0] * 4
