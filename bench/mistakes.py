#!/usr/bin/python3
"""Counts each detector's false suspicions at mean timeouts of 2, 3 and 5 intervals, for docs/performance.md."""

import argparse
import json
import random
import subprocess
from pathlib import Path

SYSTOLE = Path(__file__).parents[1] / "build/tools/systole"
DETECTORS = ["default", "fixed", "phi:pause=0s", "phi:pause=0s,min_stddev=0s,min_sample=0s,max_sample=60s",
             "ewma", "exponential"]
MEAN_TIMEOUTS = [2, 3, 5]
BURST_END_PROBABILITY = 0.4  # after each dropped row, so the mean burst length is 2.5 rows


def apply_loss(trace: str, loss_ratio: float, seed: int) -> str:
    generator = random.Random(seed)
    kept_rows = []
    in_burst = False
    for row in trace.splitlines(keepends=True):
        if not in_burst:
            kept_rows.append(row)
        in_burst = generator.random() < (1 - BURST_END_PROBABILITY if in_burst else BURST_END_PROBABILITY * loss_ratio)
    return "".join(kept_rows)


def replay_trace(trace: str, *options: str) -> dict[str, int]:
    result = subprocess.run([SYSTOLE, "replay", "-", "--json", "--warmup", "200", *options],
                            input=trace, stdout=subprocess.PIPE, text=True)
    if result.returncode != 0:
        raise SystemExit(result.returncode)
    report: dict[str, int] = json.loads(result.stdout)
    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options (--peer=b) are passed to replay.")
    parser.add_argument("traces", nargs="+", type=Path, help="CSV files")
    parser.add_argument("--loss", type=float, default=0, help="the fraction of rows to drop in bursts, such as 0.004")
    parser.add_argument("--detector", action="append", help="replaces the default list of detectors; may be repeated")
    arguments, options = parser.parse_known_args()
    detectors = arguments.detector or DETECTORS

    print("trace", *detectors, sep=" | ")
    totals = [0] * len(detectors)
    for seed, path in enumerate(arguments.traces):
        trace = apply_loss(path.read_text(), arguments.loss, seed)
        interval = replay_trace(trace, *options, "--detector=fixed")["interval_ns"]
        counts = [
            [
                replay_trace(trace, *options, f"--detector={detector}", f"--mean-timeout={factor * interval}ns")[
                    "mistakes"
                ]
                for factor in MEAN_TIMEOUTS
            ]
            for detector in detectors
        ]
        print(path.stem, *(" + ".join(map(str, detector_counts)) for detector_counts in counts), sep=" | ")
        totals = [total + sum(detector_counts) for total, detector_counts in zip(totals, counts)]
    print("all", *totals, sep=" | ")


if __name__ == "__main__":
    main()
