"""Every way to show a run copes with every kind of value."""

import json
from fractions import Fraction
from pathlib import Path

import pytest
from cli.support import Project
from engine.flows import flow, node
from loopledger.testing import Scripted

from .flows import handing
from .samples import CODECS, HASHABLE, OTHERS

WORKFLOW = """
nodes:
  - {id: give, type: give}
  - {id: ask, type: checkpoint, config: {output: {all: give.all}}}
  - {id: done, type: response, config: {output: {all: give.all, sealed: give.sealed}}}
edges: [{from: give, to: ask}, {from: ask, to: done}]
"""
STEPS = f"""
import sys
sys.path.append({str(Path(__file__).parents[1])!r})
from values.samples import CODECS as codecs, HASHABLE, OTHERS, Sealed

def give(ctx):
    ctx.emit(OTHERS)
    return {{"sealed": Sealed(b"hi"), "all": [*OTHERS, *HASHABLE, {{(1, 2): 3}}]}}
"""


@pytest.mark.slow
def test_the_command_line(tmp_path):
    (tmp_path / "flow.yaml").write_text(WORKFLOW)
    (tmp_path / "steps.py").write_text(STEPS)
    cli = Project(tmp_path)
    assert "all: [null," in cli("run", "flow.yaml", "-x", "steps.py", status=3).err
    assert "all: [null," in cli("pending").out
    output = json.loads(cli("resume", "--pause", "ask[0]").out, parse_constant=pytest.fail)
    assert (output["sealed"], output["all"][-1]) == (["aGk="], {"[1,2]": 3})
    assert "aGk=" in cli("show").out
    assert json.loads(cli("show", "--json").out, parse_constant=pytest.fail)["output"] == output
    cli("timeline", "-o", "run.html")
    assert "give" in (tmp_path / "run.html").read_text()


def test_a_notebook():
    for value in HASHABLE + OTHERS:
        assert "give" in handing(value, lambda value: {"value": value}, codecs=CODECS).run()._repr_html_()


def test_a_prompt_shows_what_a_codec_encodes():
    ask = node("ask", "generate", config={"provider": "llm", "model": "m", "template": "t"}, v="input.v")
    workflow = flow(
        [ask],
        file={"templates": {"t": {"user_prompt": "{{v}}"}}},
        providers={"llm": Scripted(lambda request: request.messages[-1]["content"])},
        codecs={Fraction: (Fraction.as_integer_ratio, lambda pair: Fraction(*pair))},
    )
    assert workflow.run({"v": Fraction(1, 3)}).read("ask.output") == "[1,3]"
