"""The rows of the comparison: what is run, how much of it, the right answer, and the target."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from realistic import REPORTING_SEEDS

from suite import generated, work
from suite.contestants import Contestant, bare
from suite.jobs import Job

DUEL = ("loopledger", "arun", "stream", "bare", "recording", "pocketflow")


@dataclass(frozen=True)
class Target:
    """loopledger must be `faster` times as fast as its rival, or take `within` times the rival's time.

    The rival is the fastest peer that is not in `without`, unless `rival` names a contestant, or `row`
    names another workload of loopledger's own. With neither bound, the ratio is only reported.
    """

    faster: float | None = None
    within: float | None = None
    rival: str | None = None
    rival_title: str | None = None
    row: str | None = None
    without: tuple[str, ...] = ()


@dataclass(frozen=True)
class Workload:
    title: str
    function: str
    size: int
    unit: str
    targets: tuple[Target, ...]
    answer: Callable[[int], object] = lambda size: size
    options: Mapping[str, Any] = field(default_factory=dict)
    only: tuple[str, ...] = ()
    """The contestants, where the row would say nothing new of the rest."""
    subject: str = "loopledger"
    """The way to run that stands for loopledger."""
    keeps_polling: bool = False
    """Its workers would disturb later workloads, so their processes are ended after it."""

    def job(self, contestant: Contestant, size: int) -> Job | None:
        build = contestant.builder(self.function)
        return build and build(size, **self.options, **contestant.options)


def _agent_points(rounds: int) -> int:
    return sum(4 if turn % 2 else 6 for turn in range(rounds))


def _sum_of_doubles(width: int) -> int:
    return width * (width - 1)


def _sum_of_branches(rounds: int) -> int:
    return sum(map(work.branch_of, range(rounds)))


def _floor(contestant: str, title: str, **bound: Any) -> tuple[Target]:
    return (Target(rival=contestant, rival_title=title, **bound),)


def _pocketflow(faster: float | None = None) -> tuple[Target]:
    return (Target(faster, rival="pocketflow"),)


def _counting(steps: int) -> Workload:
    targets = (*_pocketflow(10), Target(5, rival="pycgraph"))
    return Workload(f"counting loop, {steps:,} steps", "counting_loop", steps, "step", targets)


def _history(rounds: int, *more: Target) -> Workload:
    title = f"loop that reads its history, {rounds:,} rounds"
    return Workload(title, "history_loop", rounds, "round", (*_pocketflow(7), *more))


def _fan_out(width: int) -> Workload:
    # PocketFlow's batch node is a list comprehension inside one node.
    targets = (Target(faster=10, without=("pocketflow",)),)
    return Workload(f"fan-out to {width:,} functions", "fan_out", width, "branch", targets, _sum_of_doubles)


def _async_fan_out(width: int) -> Workload:
    title = f"fan-out to {width:,} async functions"
    targets = _floor("bare", "`asyncio.gather`", within=1.3)
    return Workload(title, "async_fan_out", width, "branch", targets, _sum_of_doubles, subject="arun")


def _duel(title: str, function: str, size: int, faster: float | None = None, **options: Any) -> Workload:
    return Workload(title, function, size, "step", _pocketflow(faster), options=options, only=DUEL)


def _realistic(title: str, function: str, **more: Any) -> Workload:
    return Workload(title, function, len(REPORTING_SEEDS), "run", (Target(),), generated.outputs, **more)


def _option(title: str, option: str, floor: str = "the steps alone") -> Workload:
    return Workload(
        title,
        "with_option",
        2_000 if option == "map" else 500,
        "run",
        _floor("bare", floor),
        lambda runs: 5 * runs,
        {"option": option},
        ("loopledger", "bare"),
    )


WORKLOADS = {
    "realistic_memory": _realistic("generated workflows, in memory", "realistic"),
    "realistic_stored": _realistic("generated workflows, with a store", "realistic_stored"),
    "realistic_queued": _realistic(
        "generated workflows, through a queue", "realistic_queued", keeps_polling=True
    ),
    "counting_1k": _counting(1_000),
    "counting_1m": _counting(1_000_000),
    "history_2k": _history(2_000),
    "history_100k": _history(100_000, Target(within=1.5, row="history_2k")),
    "agent": Workload(
        "agent loop, 1,000 rounds", "agent_loop", 1_000, "round", _pocketflow(2), _agent_points
    ),
    "tally": Workload(
        "loop of three nodes, with a compound condition",
        "tally_loop",
        3_000,
        "step",
        _pocketflow(6),
        # Whole rounds are run.
        lambda steps: sum(range(steps + -steps % 3)),
        only=DUEL,
    ),
    "script": _duel("counting loop as a `transform` script", "script_loop", 10_000, 2),
    "async_counting": Workload(
        "async counting loop, 10,000 steps", "async_loop", 10_000, "step", _pocketflow(8), subject="arun"
    ),
    "five_nodes": Workload(
        "five-node run, 2,000 times", "five_nodes", 2_000, "run", _pocketflow(4), lambda runs: 5 * runs
    ),
    "async_five_nodes": Workload(
        "five-node run of async steps, 2,000 times",
        "async_five_nodes",
        2_000,
        "run",
        _pocketflow(2.5),
        lambda runs: 5 * runs,
        only=("arun", "bare", "pocketflow"),
        subject="arun",
    ),
    "first_run": Workload("import, load and first run", "first_run", 5, "process", _pocketflow(1), only=DUEL),
    "values_nested": _duel("small nested outputs", "relay_loop", 10_000, 1.5, relay="nested"),
    "values_dataclass": _duel("a dataclass from step to step", "relay_loop", 10_000, 1.5, relay="dataclass"),
    "values_pydantic": _duel(
        "a pydantic model from step to step", "relay_loop", 10_000, 1.5, relay="pydantic"
    ),
    "values_wide": _duel("outputs of 200 fields", "shaped_loop", 2_000, 1, shape="wide"),
    "values_array": Workload(
        "numeric loop over a 3 MB array, 2,000 steps",
        "numeric_loop",
        2_000,
        "step",
        _pocketflow(0.8),
        lambda steps: bare.numeric_loop(steps)(),
        only=DUEL,
    ),
    "fan_out_100": _fan_out(100),
    "fan_out_10k": _fan_out(10_000),
    "async_fan_out_100": _async_fan_out(100),
    "async_fan_out_10k": _async_fan_out(10_000),
    "router": Workload(
        f"router with {work.BRANCHES:,} branches",
        "router",
        1_000,
        "round",
        _floor("bare", "its conditions in Python", within=1),
        _sum_of_branches,
    ),
    "router_long": Workload(
        "the router, with dead branches of 20 nodes",
        "router",
        1_000,
        "round",
        (Target(within=1.5, row="router"),),
        _sum_of_branches,
        options={"dead_length": 20},
        only=("loopledger",),
    ),
    "ledger_write": Workload(
        "`Ledger.write`", "ledger_write", 100_000, "write", _floor("recording", "a Python ledger", faster=3)
    ),
    "ledger_read": Workload(
        "`Ledger.read`", "ledger_read", 100_000, "read", _floor("recording", "a Python ledger", faster=3)
    ),
    "to_json": Workload(
        "`to_json`, 100,000 records", "to_json", 100_000, "record", _floor("bare", "`json.dumps`", faster=3)
    ),
    "checkpoint": Workload(
        "checkpoint round trip, 100,000 records",
        "checkpoint_round_trip",
        100_000,
        "record",
        _floor("bare", "`json.dumps` and `json.loads`", faster=3),
    ),
    "stored": Workload("stored loop, 1,000 steps", "stored_loop", 1_000, "step", (Target(faster=20),)),
    "load": Workload(
        "loading a 1,000-node file", "load_file", 1_000, "node", _floor("bare", "`yaml.load`", within=1.25)
    ),
    "import": Workload(
        "`import loopledger`", "start_process", 5, "process", _floor("bare", "`import yaml`", within=1.3)
    ),
    "option_deps": _option("five steps, with `deps`", "deps"),
    "option_class": _option("five steps, by an instance made for the run", "class"),
    "option_map": _option("five steps, through `map`", "map"),
    "option_timeout": _option("five steps, with a `timeout`", "timeout", "a thread and back"),
    "option_stream": _option("five steps, through `stream`", "stream", "a thread and back"),
    "option_arun": _option("five blocking steps, through `arun`", "arun_blocking", "a thread and back"),
    "option_astream": _option(
        "five blocking steps, through `astream`", "astream_blocking", "a thread and back"
    ),
    "option_run": _option("five async steps, through `run`", "run_async", "a loop's thread and back"),
    "option_tools": Workload(
        "a round of a tool loop, with a model that answers at once",
        "tool_loop",
        50,
        "round",
        _floor("bare", "the loop by hand"),
        only=("loopledger", "bare"),
    ),
    "untuned_long_text": _duel("outputs of 100 KB of text", "shaped_loop", 1_000, shape="long_text"),
    "untuned_method": _duel("a bound method", "shaped_loop", 10_000, shape="bound_method"),
    "untuned_ctx": _duel("a step that reads through `ctx`", "context_loop", 10_000),
    "untuned_nested": _duel(f"loops nested {work.LOOP_DEPTH} deep", "nested_loops", 6_400),
}
