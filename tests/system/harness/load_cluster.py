"""A daemon that monitors a swarm of any size, with the queries that the fault tests need."""

import json
import os
import signal
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from harness.environment import FULL_SIZE, SYSTOLE
from harness.processes import Command, Json, wait_until
from harness.testbed import Testbed, WatchProcess

import systole

RecordProperty = Callable[[str, object], None]  # pytest's record_property
MS = 1_000_000


@dataclass(frozen=True)
class Stall:
    start: int
    duration: int


class LoadCluster:
    """Node a, configured but not started, and the swarm that simulates its peers p-0, p-1 and so on.

    At full size over memif, the daemon and the swarm each busy-poll on a dedicated core.
    """

    def __init__(
        self, testbed: Testbed, size: int, interval_ms: int, extra_config: str = "", link: str = "memif"
    ) -> None:
        self.size, self.interval = size, interval_ms * MS

        def get_link_settings(role: str, core: int) -> tuple[str, str]:
            if link != "memif":
                return "", ""
            cores = sorted(os.sched_getaffinity(0))[-2:]
            return f"198.18.0.{core + 1}:7380", (
                f'driver = "dpdk"\ncores = {[cores[core]] if FULL_SIZE and len(cores) == 2 else []}\n[io.dpdk]\n'
                f'device = "net_memif0,role={role},socket={testbed.directory}/memif,'
                'socket-abstract=no,rsize=14,bsize=256"')

        address, io_config = get_link_settings("server", 0)
        sender = testbed.create_node("p", address, io_config=io_config)
        self.arguments: Command = [SYSTOLE, "--json", "swarm", "--config", sender.config_path, "--peers", str(size),
                                   "--monitors", "1"]
        (testbed.directory / "peers").write_text("".join(f"p-{index} {sender.address}\n" for index in range(size)))
        address, io_config = get_link_settings("client", 1)
        self.node = testbed.create_node(
            "a",
            address,
            f'{extra_config}\n[[fleet]]\nfile = "peers"\n',
            io_config=io_config,
            interval=f"{interval_ms}ms",
        )
        self.start_swarm()

    def start_swarm(self) -> None:
        self.swarm = self.node.testbed.spawn(self.arguments)
        wait_until(lambda: self.swarm.stdout_lines)

    def stop_swarm(self) -> None:
        self.swarm.stop(signal.SIGKILL)
        (self.node.testbed.directory / "memif").unlink()

    def start(self) -> "LoadCluster":
        self.node.start()
        self.await_states(alive=self.size)
        return self

    def send_command(self, line: str) -> tuple[int, int]:
        """Sends `line` to the swarm. Returns monotonic timestamps from before and after its execution."""
        previous_line_count, sent_at = len(self.swarm.stdout_lines), time.monotonic_ns()
        self.swarm.write_line(line)
        responses = wait_until(
            lambda: [
                output_line for output_line in self.swarm.stdout_lines[previous_line_count:] if '"done"' in output_line
            ],
            line,
        )
        return sent_at, json.loads(responses[0])["time_ns"]

    def read_states(self) -> bytearray:
        """Returns the state of every peer. Peer p-N has slot N."""
        with systole.Node("a") as node:
            return node.table().states[:self.size]

    def await_states(self, **counts: int) -> None:
        def has_expected_counts() -> bool:
            time.sleep(self.size * 1e-7)  # leaves the cores to the engine and the swarm
            states = self.read_states()
            return all(states.count(systole.State[name.upper()]) == count for name, count in counts.items())
        wait_until(has_expected_counts, str(counts))

    def get_shard_status(self) -> Json:
        shard: Json = self.node.get_status("--limit", "0")["shards"][0]
        return shard

    def get_stalls(self) -> list[Stall]:
        """Returns the stalls of the swarm process since it started."""
        self.send_command("stalls")
        return [
            Stall(record["stalled_at_ns"], record["for_ns"])
            for record in self.swarm.get_records()
            if "for_ns" in record
        ]

    def filter_unexplained(self, suspicions: list[Json]) -> list[Json]:
        """Returns the `suspicions` of live peers that no stall of the swarm explains.

        A suspicion needs 3.5 intervals without a heartbeat. One is the normal gap, and the swarm may need another to
        catch up. So it must have stalled for 1.5 intervals within the maximum timeout of 9.5 intervals.
        """
        stalls = self.get_stalls()

        def is_explained(time_ns: int) -> bool:
            return sum(stall.duration for stall in stalls
                       if time_ns - 9.5 * self.interval < stall.start + stall.duration and stall.start < time_ns
                       ) >= 1.5 * self.interval
        explained = {
            time_ms: is_explained(time_ms * MS) for time_ms in {event["time_ns"] // MS for event in suspicions}
        }
        return [event for event in suspicions if not explained[event["time_ns"] // MS]]


def get_verdicts(watch: WatchProcess) -> list[Json]:
    """Returns the transitions to suspect, dead or left."""
    return [json.loads(line) for line in list(watch.stdout_lines)
            if '"to":"suspect"' in line or '"to":"dead"' in line or '"to":"left"' in line]


class StateMirror:
    """The last state that `watch` reported for each peer. The first `alive_count` peers start as alive."""

    def __init__(self, watch: WatchProcess, alive_count: int = 0) -> None:
        self.watch, self.consumed_line_count = watch, 0
        self.states = {f"p-{index}": "alive" for index in range(alive_count)}

    def count_states(self) -> Counter[str]:
        new_lines = self.watch.stdout_lines[self.consumed_line_count:]
        self.consumed_line_count += len(new_lines)
        for line in new_lines:
            if (fields := line.split('"'))[9] == "to":  # json.loads is too slow for millions of lines
                self.states[fields[3]] = fields[11]
        return Counter(self.states.values())
