"""Run loopledger and its peers side by side, and print the results."""

import argparse
import sys
from pathlib import Path

from suite import page, report
from suite.contestants import CONTESTANTS
from suite.measure import Arena
from suite.selection import names_in
from suite.workloads import WORKLOADS

DOCS = Path(__file__).parents[2] / "docs"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    for flag, choices in (("workloads", WORKLOADS), ("contestants", CONTESTANTS)):
        listed = f"names or their beginnings, with commas between: {', '.join(choices)}"
        parser.add_argument(
            f"-{flag[0]}", f"--{flag}", type=names_in(choices), default=[*choices], help=listed
        )
    parser.add_argument("-r", "--rounds", type=int, default=11, help="samples of each (default: 11)")
    parser.add_argument(
        "--write",
        action="store_true",
        help="measure what docs/benchmarks.md shows, and update it and its chart",
    )
    parser.add_argument("--build", default="`pip install .`", help="for --write: how loopledger was built")
    parser.add_argument(
        "--also",
        nargs=2,
        action="append",
        default=[],
        metavar=("BUILD", "PYTHON"),
        help="for --write: another build to run the generated workflows on. Its Python needs PocketFlow",
    )
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.write:
        if (arguments.workloads, arguments.contestants) != ([*WORKLOADS], [*CONTESTANTS]):
            parser.error("--write chooses its own workloads and contestants")
        arguments.workloads, arguments.contestants = page.SHOWN_WORKLOADS, page.SHOWN_CONTESTANTS
    return arguments


def main() -> None:
    arguments = parse_arguments()
    results = {}
    with Arena(arguments.contestants, arguments.rounds) as arena:
        for name in arguments.workloads:
            results[name] = row = arena.measure(name)
            times = [f"{who} {report.cell(name, measured)}" for who, measured in row.measurements.items()]
            print(f"{name}: {', '.join(times)}", file=sys.stderr)
            for who, failure in row.failures.items():
                print(f"{name}: {who} failed: {failure}", file=sys.stderr)

    print(report.markdown(results, arguments.rounds))
    if arguments.write:
        # matplotlib is slow to import, and the contestants' processes would load it too.
        from suite import chart

        chart.draw(results, DOCS / "benchmarks.svg")
        builds = {arguments.build: sys.executable, **dict(arguments.also)}
        page.write(results, arguments.rounds, builds, DOCS / "benchmarks.md")
    if failed := [f"{who} in {name}" for name, row in results.items() for who in row.failures]:
        sys.exit(f"Failed, and left out: {', '.join(failed)}")


if __name__ == "__main__":
    main()
