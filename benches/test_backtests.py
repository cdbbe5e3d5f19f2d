"""How many stored runs a second a dry run covers, and the memory that it takes.

The runs are those of `test_runsets.py`: ten steps, two of them model calls.
"""

import os
import subprocess
import sys
import time

import loopledger
import pytest
from test_runsets import MANY, RUNS, large_file, pipeline, sqlite_file

__all__ = ["large_file", "sqlite_file"]

EDITS = {
    "no run": {},
    "one model call of each run": {"last_prompt": "Sum it up: {{text}}"},
    "both model calls of each run": {"prompt": "Sum it up: {{text}}"},
}


@pytest.mark.parametrize("reach", EDITS)
def test_runs_a_second(sqlite_file, report, reach):
    new, walls, cpus = pipeline(**EDITS[reach]), [], []
    with loopledger.Store(sqlite_file) as store:
        for _ in range(3):
            wall, cpu = time.perf_counter(), time.process_time()
            found = new.backtest(store.select(), dry_run=True)
            walls.append(time.perf_counter() - wall)
            cpus.append(time.process_time() - cpu)
    assert found.counts == {"affected" if EDITS[reach] else "same": RUNS}
    report(f"{RUNS / min(walls):,.0f} a second ({RUNS / min(cpus):,.0f} in processor time)")
    assert RUNS / min(walls) >= 2000


MEASURE = f"""
import loopledger, sys, test_runsets
store, workflow = loopledger.Store(sys.argv[1]), test_runsets.pipeline()
for limit in (10_000, None):
    report = workflow.backtest(store.select(limit=limit), dry_run=True)
    print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
assert report.counts.total() == {MANY}
"""


def test_memory_at_100_000_runs(large_file, report):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output([sys.executable, "-c", MEASURE, large_file], env=environment)
    few, many = (int(kilobytes) / 1024 for kilobytes in printed.split())
    report(f"peak {few:.0f} MB after 10,000 runs, {many:.0f} MB after {MANY:,}")
    assert many - few < 10
