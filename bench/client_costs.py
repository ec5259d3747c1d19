"""Prints the median ns per call of monotonic_ns(), progress(), Peer.level and table(): client_costs.py NODE"""

import statistics
import sys
import time
import timeit

import systole

with systole.Node(sys.argv[1]) as node, systole.Service("python", node=sys.argv[1]) as service:
    namespace = {"time": time, "service": service, "peer": next(node.peers()), "node": node}
    for statement, call_count in (("time.monotonic_ns()", 100_000), ("service.progress()", 100_000),
                                  ("peer.level", 100_000), ("node.table()", 1)):
        print(
            statistics.median(timeit.repeat(statement, number=call_count, repeat=11, globals=namespace))
            / call_count
            * 1e9
        )
