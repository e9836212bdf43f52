"""Runs a job's timed loop in turns. Usage: turns.py JOB.py CPU.

Each line of stdin is the size of one turn. The job is not changed: its last three statements,
which start the clock, loop and print the seconds, are run again and again.
"""

import ast
import os
import sys
from pathlib import Path

job, cpu = sys.argv[1:]
statements = ast.parse(Path(job).read_text(), job).body
set_up, loop = (
    compile(ast.Module(part, []), job, "exec") for part in (statements[:-3], statements[-3:])
)
names: dict[str, object] = {"__name__": "__main__"}
exec(set_up, names)
os.sched_setaffinity(0, [int(cpu)])
for size in sys.stdin:
    sys.argv = [job, size]
    exec(loop, names)
    sys.stdout.flush()
