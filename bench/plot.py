#!/usr/bin/python3
"""Writes the SVG of docs/performance.md to standard output, from the results of `./dev bench --json FILE`.

Each plot shows one setup only, because figures from different setups are not comparable.
"""

import argparse
import json
import subprocess
from pathlib import Path

PEER_COUNTS = [10**power for power in range(1, 7)]

GNUPLOT_SCRIPT = """
set terminal svg size 900,340 font "sans,13" background "white"
set multiplot layout 1,2
set border 3
set tics nomirror
set grid ytics linecolor "#dddddd"
set title "In memory: time from frame to record"
set logscale xy
set format x "%.0s%c"
set xlabel "peers"
set ylabel "ns per heartbeat"
set yrange [10:1000]
set key top left Left reverse
plot $ingest using 1:2 with linespoints linewidth 2 pointtype 7 linecolor "#0072b2" title "bursts", \\
     $ingest using 1:3 with linespoints linewidth 2 pointtype 5 linecolor "#e69f00" title "single packets"
set title "Loopback: peers per core at 100 ms (extrapolated)"
unset logscale
unset xlabel
unset ylabel
unset key
set format x
set format y "%.0s%c"
set xrange [-0.6:1.6]
set yrange [0:*]
set boxwidth 0.6
set style fill solid
plot $cores using 0:2:3:xticlabels(1) with boxes linecolor rgb variable
unset multiplot
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    rows = {row["name"]: row for row in json.loads(parser.parse_args().results.read_text())}
    data = ["$ingest << END",
            *(f"{peers} {rows[f'bursts_{peers}']['ours']} {rows[f'singles_{peers}']['ours']}" for peers in PEER_COUNTS),
            "END",
            "$cores << END",
            f"baseline {rows['per_core_uring']['reference']} 0x999999",
            f'"systole, io_uring" {rows["per_core_uring"]["ours"]} 0x0072b2',
            "END"]
    subprocess.run(["gnuplot"], input="\n".join(data) + GNUPLOT_SCRIPT, text=True, check=True)


if __name__ == "__main__":
    main()
