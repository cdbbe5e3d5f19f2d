"""The README's chart: work done per second in the generated workflows and the counting loop."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import EngFormatter

from suite.contestants import CONTESTANTS
from suite.measure import Row
from suite.report import Results
from suite.workloads import WORKLOADS

ROWS = (("realistic_memory", "counting_1k"), ("realistic_stored", "realistic_queued"))
OURS, THEIRS, INK = "#0b6bcb", "#a9b1ba", "#1f2328"


def _panel(axes: Axes, name: str, row: Row, most_bars: int) -> None:
    workload = WORKLOADS[name]
    shown = [workload.subject, *row.peers()]
    rates = {contestant: 1 / row.measurements[contestant].timing.median for contestant in shown}
    shown.sort(key=rates.__getitem__, reverse=True)

    bars = axes.barh(
        [CONTESTANTS[contestant].title for contestant in shown],
        [rates[contestant] for contestant in shown],
        color=[OURS if contestant == workload.subject else THEIRS for contestant in shown],
        height=0.7,
    )
    axes.bar_label(bars, fmt=lambda rate: EngFormatter(sep="")(float(f"{rate:.2g}")), padding=3)
    axes.set_title(
        f"{workload.title}\n{workload.unit}s a second", loc="left", fontsize="medium", fontweight="bold"
    )
    axes.set(xticks=[], xlim=(0, max(rates.values()) * 1.2), ylim=(most_bars - 0.5, -0.6))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def draw(results: Results, path: Path) -> None:
    style = {"font.size": 9, "text.color": INK, "ytick.color": INK, "svg.hashsalt": "loopledger"}
    heights = [1 + max(len(results[name].peers()) for name in names) for names in ROWS]
    with matplotlib.rc_context(style):
        figure = Figure(
            figsize=(9.6, 1.3 + 0.22 * sum(heights)), layout=ConstrainedLayoutEngine(h_pad=0.12, w_pad=0.12)
        )
        for panels, names, height in zip(
            figure.subplots(2, 2, height_ratios=heights), ROWS, heights, strict=True
        ):
            for axes, name in zip(panels, names, strict=True):
                _panel(axes, name, results[name], height)
        figure.savefig(path, facecolor="white", metadata={"Date": None})
