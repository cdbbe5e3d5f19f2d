import json
import shlex
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import loopledger
import pytest

ASK = """
    name: ask
    nodes:
      - {id: start, type: start}
      - id: ask
        type: checkpoint
        config:
          output: {question: Ship it?}
          fields: [{name: ok, type: boolean, required: true}, {name: code, type: string}]
      - {id: work, type: work, config: {variables: {n: start.n}}}
      - {id: done, type: response, config: {output: {ok: ask.ok, code: ask.code, n: work.n, edition: first}}}
    edges:
      - {from: start, to: ask}
      - {from: ask, to: work}
      - {from: work, to: done}
"""
OUTPUT = {"ok": True, "code": None, "n": 2, "edition": "first"}


@pytest.fixture
def paused(cli):
    cli.write("ask.yaml", ASK)
    cli.steps("def work(n): return {'n': 2 * n}")
    return cli("run", "ask.yaml", "-x", "steps.py", "-i", "n=1", status=3)


def suggested(done):
    return [shlex.split(line)[3:] for line in done.err.splitlines() if line.startswith("To answer:")]


def test_a_pause_shows_its_question_and_a_command_that_answers_it(cli, paused):
    assert "question: Ship it?" in paused.err
    assert "ok (boolean), code (string, optional)" in paused.err
    [command] = suggested(paused)
    assert cli(*command).json == OUTPUT
    assert cli("resume").json == OUTPUT
    assert "has finished" in cli("resume", "-a", "ok=false", status=2).err


def test_the_run_stays_paused_until_an_answer_fits(cli, paused):
    assert "Ship it?" in cli("resume", status=3).err
    assert "must be true or false" in cli("resume", "-a", "ok=perhaps", status=2).err
    assert "give it with -a" in cli("resume", "-i", "ok=true", status=2).err
    done = cli("resume", "-a", "ok=no", "-a", "code=12", "-i", "n=5")
    assert done.json == {**OUTPUT, "ok": False, "code": "12", "n": 10}


def test_an_answer_without_an_id_names_its_run_if_several_wait(cli, paused):
    cli("run", "ask.yaml", "-x", "steps.py", "-i", "n=4", status=3)
    done = cli("resume", "-a", "ok=true")
    assert (done.json["n"], "Several runs are paused" in done.err) == (8, True)


def test_edits_that_keep_the_graph_take_effect(cli, paused):
    cli.write("ask.yaml", ASK.replace("first", "second"))
    cli.steps("def work(n): return {'n': 100 * n}")
    assert cli("resume", "-a", "ok=true").json == {**OUTPUT, "n": 100, "edition": "second"}


def test_a_changed_graph_falls_back_to_the_stored_definition(cli, paused):
    cli.write("ask.yaml", ASK.replace("first", "second") + "      - {from: ask, to: done}\n")
    done = cli("resume", "-a", "ok=true")
    assert done.json == OUTPUT
    assert "the definition that it began with" in done.err


def test_so_does_a_file_that_is_gone(cli, paused):
    (cli.folder / "ask.yaml").unlink()
    done = cli("resume", "-a", "ok=true")
    assert done.json == OUTPUT
    assert "ask.yaml is gone" in done.err


def test_a_broken_file_is_reported_rather_than_passed_over(cli, paused):
    cli.write("ask.yaml", ASK.replace("start.n", "strat.n"))
    assert "--original" in cli("resume", "-a", "ok=true", status=2).err
    assert cli("resume", "-a", "ok=true", "--original").json == OUTPUT


def test_a_project_can_be_moved_and_resumed_from_elsewhere(cli):
    cli.write("old/ask.yaml", ASK)
    cli.write("old/steps.py", "def work(n): return {'n': 2 * n}")
    cli("run", "ask.yaml", "-x", "steps", "-i", "n=1", cwd="old", status=3)
    (cli.folder / "old").rename(cli.folder / "new")
    done = cli("resume", "--store", "new/.loopledger/runs.db", "-a", "ok=true")
    assert (done.json, done.err) == (OUTPUT, "")


def test_a_run_that_python_began_needs_only_its_executors(cli):
    cli.write("ask.yaml", ASK)
    cli.steps("def work(n): return {'n': 2 * n}")
    workflow = loopledger.load(cli.folder / "ask.yaml", executors={"work": lambda n: {}})
    workflow.run({"n": 1}, store=cli.folder / "my runs.db")
    cli.env["LOOPLEDGER_STORE"] = "my runs.db"
    assert "-x STEPS.py" in cli("resume", status=2).err
    assert cli("resume", "-a", "ok=true", "-x", "steps.py").json == OUTPUT


def test_each_of_several_pauses_is_answered_by_its_id(cli):
    cli.write("two.yaml", "nodes: [{id: left, type: checkpoint}, {id: right, type: checkpoint}]")
    first, second = suggested(cli("run", "two.yaml", "--store", "my runs.db", status=3))
    assert "--pause ID" in cli("resume", "--store", "my runs.db", "-a", "x=1", status=2).err
    assert suggested(cli(*second, status=3)) == [first]
    cli(*first)


def test_a_killed_run_repeats_only_the_step_under_way(cli):
    cli.write(
        "loop.yaml",
        """
        nodes: [{id: step, type: step}]
        edges: [{from: step, to: step, max_iterations: 3}]
        """,
    )
    cli.steps("""
        def step(ctx):
            _log(ctx.execution_index)
            if ctx.execution_index == 2:
                _hold()
    """)
    with cli.start("run", "loop.yaml", "-x", "steps.py") as process:
        try:
            cli.wait_until_held()
            assert "Running" in cli("show").out
            assert "being driven" in cli("resume", status=2).err
        finally:
            process.kill()
    assert "loopledger resume" in cli("show").out
    cli.write("go", "")
    cli("resume")
    assert cli.calls == ["0", "1", "2", "2", "3"]


@pytest.fixture
def model_url():
    pytest.importorskip("openai")

    class Model(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            choice = {"index": 0, "message": {"role": "assistant", "content": "hi"}, "finish_reason": "stop"}
            self.send_response(404 if "unused" in self.path else 200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [choice]}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


def test_providers_are_remembered_but_secrets_are_not(cli, model_url):
    cli.write(
        "model.yaml",
        f"""
        providers:
          local: {{kind: openai_compatible, base_url: "{model_url}/unused", api_key: secret-of-the-file}}
        templates: {{greet: {{user_prompt: Hello}}}}
        nodes:
          - {{id: ask, type: checkpoint}}
          - {{id: greet, type: generate, config: {{provider: local, model: m, template: greet}}}}
          - {{id: done, type: response, config: {{output: {{text: greet.output}}}}}}
        edges: [{{from: ask, to: greet}}, {{from: greet, to: done}}]
        """,
    )
    cli("run", "model.yaml", "--provider", f"local={model_url}?key=secret-of-the-url", status=3)
    assert "--provider local=URL" in cli("resume", status=2).err
    cli("resume", "--provider", f"local={model_url}", status=3)
    assert cli("resume", "--pause", "ask[0]").json == {"text": "hi"}
    for file in (cli.folder / ".loopledger").rglob("*"):
        assert file.is_dir() or b"secret-of-the" not in file.read_bytes()
