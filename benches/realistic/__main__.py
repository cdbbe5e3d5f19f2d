"""Measure, profile or show the generated workflows. Run it in the `benches` folder."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import yaml
from suite.jobs import check
from suite.timing import duration, interleave, ratio

from realistic import REPORTING_SEEDS, TUNING_SEEDS
from realistic.definitions import definition_of, workflow_of
from realistic.programs import program_of
from realistic.steps import INPUT
from realistic.twins import bare_twin, pocketflow_twin

SAMPLE_SECONDS = 0.003


def _sampler(run: Callable[[Any], Any], expected: object) -> Callable[[], float]:
    """Gives the CPU seconds of a run, and checks each run's output."""

    def sample(runs: int) -> float:
        started = time.process_time()
        outputs = [run(INPUT) for _ in range(runs)]
        seconds = time.process_time() - started
        check(outputs, expected)
        return seconds / runs

    sample(1)
    runs = 1 + int(SAMPLE_SECONDS / sample(3))
    return lambda: sample(runs)


def _times(seed: int, rounds: int) -> dict[str, float]:
    program = program_of(seed)
    workflow, bare = workflow_of(program), bare_twin(program)
    runs = {
        "loopledger": lambda input: workflow.run(input).output,
        "pocketflow": pocketflow_twin(program),
        "bare": bare,
    }
    samplers = {name: _sampler(run, bare(INPUT)) for name, run in runs.items()}
    return {name: timing.median for name, timing in interleave(samplers, rounds).items()}


def compare(seeds: list[int], arguments: argparse.Namespace) -> None:
    """Time each workflow beside its PocketFlow and bare twins, in CPU time."""
    times = {seed: _times(seed, arguments.rounds) for seed in seeds}
    if arguments.json:
        print(json.dumps(times))
        return
    speedups = {seed: row["pocketflow"] / row["loopledger"] for seed, row in times.items()}
    for seed, row in times.items():
        cells = "  ".join(f"{name} {duration(seconds):>8}" for name, seconds in row.items())
        print(f"seed {seed:<5} {cells}  {ratio(speedups[seed])}")
    worst = min(speedups, key=speedups.__getitem__)
    mean = statistics.geometric_mean(speedups.values())
    print(
        f"As fast as PocketFlow: geometric mean {ratio(mean)}, worst {ratio(speedups[worst])} (seed {worst})"
    )


def run(seeds: list[int], arguments: argparse.Namespace) -> None:
    """Only run loopledger, for a profiler."""
    for program in map(program_of, seeds):
        workflow, expected = workflow_of(program), bare_twin(program)(INPUT)
        check([workflow.run(INPUT).output for _ in range(arguments.runs)], expected)


def show(seeds: list[int], arguments: argparse.Namespace) -> None:
    """Print the workflow files."""
    print(
        yaml.safe_dump_all(
            map(definition_of, map(program_of, seeds)), sort_keys=False, default_flow_style=None
        )
    )


def main() -> None:
    commands = {command.__name__: command for command in (compare, run, show)}
    parser = argparse.ArgumentParser(prog="python -m realistic", description=__doc__)
    described = " ".join(f"{name}: {command.__doc__}" for name, command in commands.items())
    parser.add_argument("command", choices=commands, help=described)
    parser.add_argument("seeds", type=int, nargs="*", help="default: the tuning seeds")
    parser.add_argument("--reporting", action="store_true", help="use the seeds that are kept for publishing")
    parser.add_argument("--rounds", type=int, default=7, help="samples of each, for `compare`")
    parser.add_argument("--json", action="store_true", help="print the times of `compare` as JSON")
    parser.add_argument("--runs", type=int, default=300, help="runs of each workflow, for `run`")
    arguments = parser.parse_args()
    seeds = arguments.seeds or [*(REPORTING_SEEDS if arguments.reporting else TUNING_SEEDS)]
    commands[arguments.command](seeds, arguments)


if __name__ == "__main__":
    main()
