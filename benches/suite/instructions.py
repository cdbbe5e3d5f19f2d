"""Count the instructions that loopledger spends on a unit of each workload, with valgrind's callgrind.

A count is the difference between a long and a short run, so start-up and loading cancel out. Unlike a time,
it hardly depends on what else the machine is doing.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from suite import jobs, scratch
from suite.contestants import CONTESTANTS
from suite.selection import names_in
from suite.workloads import WORKLOADS

# Both are past the 500 live records of a node, so the difference includes packing.
SHORT, LONG = 1_280, 3_840
DEFAULT_WORKLOADS = ["counting_1k", "history_2k", "agent", "five_nodes"]


def run_once(workload_name: str, contestant_name: str, size: int) -> None:
    """What valgrind watches. It builds the jobs of both sizes, and runs one."""
    workload, contestant = WORKLOADS[workload_name], CONTESTANTS[contestant_name]
    built = {length: workload.job(contestant, length) for length in (SHORT, LONG)}
    expected = {length: workload.answer(length) for length in built}
    jobs.checked(built[size], expected[size])()


def instructions(workload: str, contestant: str, size: int, profile: Path) -> int:
    program = f"from suite.instructions import run_once; run_once({workload!r}, {contestant!r}, {size})"
    command = ["valgrind", "-q", "--tool=callgrind", f"--callgrind-out-file={profile}", sys.executable]
    subprocess.run([*command, "-c", program], env=os.environ | {"PYTHONHASHSEED": "0"}, check=True)
    return int(re.findall(rb"^summary: (\d+)", profile.read_bytes(), re.MULTILINE)[0])


def per_unit(workload: str, contestant: str, profiles: Path) -> int:
    def count(size: int) -> int:
        return instructions(workload, contestant, size, profiles / f"callgrind.{workload}.{size}")

    with ThreadPoolExecutor() as pool:
        short, long = pool.map(count, (SHORT, LONG))
    return round((long - short) / (LONG - SHORT))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/run instructions", description=__doc__)
    # The other workloads check their answers at a cost that the difference would include.
    countable = [name for name, row in WORKLOADS.items() if row.unit not in ("record", "node", "process")]
    # These come in one size, and their seeds are not for profiling.
    countable = [name for name in countable if not name.startswith("realistic")]
    parser.add_argument(
        "-w", "--workloads", type=names_in(countable), default=DEFAULT_WORKLOADS, help=", ".join(countable)
    )
    parser.add_argument("-c", "--contestant", choices=CONTESTANTS, default="loopledger")
    parser.add_argument("--save", type=Path, metavar="FILE", help="keep the counts as JSON")
    parser.add_argument("--against", type=Path, metavar="FILE", help="show the change from saved counts")
    parser.add_argument(
        "--profiles", type=Path, metavar="FOLDER", help="keep the files for callgrind_annotate"
    )
    if not shutil.which("valgrind"):
        parser.error("valgrind is not installed")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    before = json.loads(arguments.against.read_bytes()) if arguments.against else {}
    profiles = arguments.profiles or scratch.new_path()
    profiles.mkdir(parents=True, exist_ok=True)
    entered = CONTESTANTS[arguments.contestant].builder
    counts = {}
    for name in (name for name in arguments.workloads if entered(WORKLOADS[name].function)):
        # Modules are compiled now, so that neither counted run pays for it.
        run_once(name, arguments.contestant, SHORT)
        counts[name] = count = per_unit(name, arguments.contestant, profiles)
        change = f"  {count / before[name] - 1:+.1%} from {before[name]:,}" if name in before else ""
        print(f"{name:<20} {count:>9,} instructions a {WORKLOADS[name].unit}{change}", flush=True)
    if arguments.save:
        arguments.save.write_text(json.dumps(counts, indent=2) + "\n")


if __name__ == "__main__":
    main()
