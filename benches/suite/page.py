"""The results as users see them in docs/benchmarks.md: times, and no targets."""

import json
import re
import statistics
import subprocess
from collections.abc import Mapping
from pathlib import Path

from suite import report
from suite.contestants import CONTESTANTS
from suite.measure import Row
from suite.report import Results
from suite.timing import duration, ratio
from suite.workloads import WORKLOADS

COLUMNS = ("pocketflow", "neograph", "langgraph", "agent_framework")
MODES = {
    "realistic_memory": "in memory",
    "realistic_stored": "with a store",
    "realistic_queued": "through a queue",
}
OPTIONS = [name for name in WORKLOADS if name.startswith("option_")]
PATTERNS = [
    *("counting_1k", "history_2k", "agent", "async_counting", "five_nodes", "async_five_nodes", "first_run"),
    *("values_nested", "values_dataclass", "values_pydantic", "values_wide", "untuned_long_text"),
    *("fan_out_100", "async_fan_out_100", "async_fan_out_10k", "router", "stored"),
]
SHOWN_WORKLOADS = [*MODES, *PATTERNS, *OPTIONS]
SHOWN_CONTESTANTS = [name for name in CONTESTANTS if name not in ("stream", "recording")]


def _seconds(row: Row) -> dict[str, float]:
    return {name: measurement.timing.median for name, measurement in row.measurements.items()}


def _libraries(results: Results) -> str:
    """The generated workflows' times, with a line for each library."""
    columns = [_seconds(results[name]) for name in MODES]
    peers = dict.fromkeys(peer for name in MODES for peer in results[name].peers())

    def cell(seconds: dict[str, float], name: str) -> str:
        if name not in seconds:
            return ""
        times = f" ({ratio(seconds[name] / seconds['loopledger'])})" if name != "loopledger" else ""
        return duration(seconds[name]) + times

    lines = [
        [CONTESTANTS[name].title, *(cell(seconds, name) for seconds in columns)]
        for name in ("loopledger", *peers, "bare")
    ]
    return report.table(["", *MODES.values()], lines)


def _against_pocketflow(builds: Mapping[str, str]) -> str:
    """Measures each generated workflow by itself, with the Python of each build."""
    lines = []
    for build, python in builds.items():
        command = [python, "-E", "-m", "realistic", "compare", "--reporting", "--json", "--rounds", "21"]
        times = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1]))
        speedups = [row["pocketflow"] / row["loopledger"] for row in times.values()]
        lines.append([build, *(ratio(of(speedups)) for of in (statistics.geometric_mean, min, max))])
    return report.table(["times as fast as PocketFlow", "geometric mean", "worst", "best"], lines)


def _patterns(results: Results) -> str:
    lines = []
    for name in PATTERNS:
        workload, row = WORKLOADS[name], results[name]
        other = next((peer for peer in row.peers() if peer not in COLUMNS), None)
        cells = {contestant: duration(time) for contestant, time in _seconds(row).items()}
        lines.append(
            [
                workload.title,
                workload.unit,
                *(cells.get(contestant, "") for contestant in (workload.subject, *COLUMNS)),
                f"{cells[other]} ({CONTESTANTS[other].title})" if other else "",
                cells.get("bare", ""),
            ]
        )
    titles = [CONTESTANTS[contestant].title for contestant in ("loopledger", *COLUMNS)]
    return report.table(["workload", "per", *titles, "fastest other peer", "bare Python"], lines)


def _options(results: Results) -> str:
    lines = []
    for name in OPTIONS:
        workload, seconds = WORKLOADS[name], _seconds(results[name])
        floor = f"{duration(seconds['bare'])}: {workload.targets[0].rival_title}"
        lines.append([workload.title, duration(seconds["loopledger"]), floor])
    return report.table(["", "loopledger", "floor, in bare Python"], lines)


def _slower(results: Results) -> str:
    lines = []
    for name, row in results.items():
        seconds = _seconds(row)
        ours = seconds[WORKLOADS[name].subject]
        faster = [
            f"{CONTESTANTS[contestant].title} is {ratio(ours / time)} as fast"
            for contestant, time in seconds.items()
            if time < ours and CONTESTANTS[contestant].distribution
        ]
        if faster:
            lines.append(f"- {WORKLOADS[name].title}: {'; '.join(faster)}")
    return "\n".join(lines) or "No other library was faster in any workload."


def write(results: Results, rounds: int, builds: Mapping[str, str], page: Path) -> None:
    """Replaces what stands between `<!-- name -->` and `<!-- /name -->`.

    `builds` has the Python of each build of loopledger, by its description. The first gave the results.
    """
    parts = {
        "libraries": _libraries(results),
        "builds": _against_pocketflow(builds),
        "patterns": _patterns(results),
        "options": _options(results),
        "slower": _slower(results),
        "setting": f"Build: {next(iter(builds))}. {report.setting(results, rounds)}",
    }
    text = page.read_text(encoding="utf-8")
    for name, part in parts.items():
        found = re.search(rf"<!-- {name} -->\n(.*)<!-- /{name} -->", text, re.DOTALL)
        if not found:
            raise SystemExit(f"{page} lacks the lines <!-- {name} --> and <!-- /{name} -->")
        text = f"{text[: found.start(1)]}\n{part}\n\n{text[found.end(1) :]}"
    page.write_text(text, encoding="utf-8")
