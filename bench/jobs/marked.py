"""Enters and leaves an op, and nothing else. Usage: marked.py OPS."""

import sys
import time

from trace_op import op


def loop(count: int) -> None:
    for _ in range(count):
        with op("step"):
            pass


start = time.perf_counter()
loop(int(sys.argv[1]))
print(f"seconds {time.perf_counter() - start:.6f}")
