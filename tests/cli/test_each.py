import json
import os
import signal

import pytest

from .support import finish

EACH = ("run", "work.yaml", "-x", "steps.py", "--each", "in.jsonl")
SQUARE = """
    def work(n):
        _log(n)
        print("noise")
        return {"n": n * n}
"""
HOLD_AT_3 = """
    def work(n):
        _log(n)
        if n == 3:
            _hold()
        return {"n": n}
"""


def numbered(*numbers):
    return "".join(json.dumps({"n": n}) + "\n" for n in numbers)


def test_each_line_gets_a_line_of_output_in_order_and_a_restart_skips_it(cli):
    cli.steps(SQUARE)
    cli.write("in.jsonl", numbered(1, 2, 2))
    assert cli(*EACH).lines == [{"n": 1}, {"n": 4}, {"n": 4}]

    cli.write("in.jsonl", numbered(1, 5, 2, 3))
    done = cli(*EACH)
    assert done.lines == [{"n": 1}, {"n": 25}, {"n": 4}, {"n": 9}]
    assert "4 inputs; skipped 2" in done.err
    assert sorted(cli.calls) == ["1", "2", "2", "3", "5"]


def test_a_line_is_found_wherever_it_stands_and_whatever_the_comments(cli):
    cli.steps(SQUARE)
    cli.write("in.jsonl", numbered(1, 2))
    cli(*EACH)
    cli.write("in.jsonl", numbered(3, 2.0, 1))
    cli.write("work.yaml", "# Squares.\n" + (cli.folder / "work.yaml").read_text())
    assert cli(*EACH).lines == [{"n": 9}, {"n": 4}, {"n": 1}]
    assert sorted(cli.calls) == ["1", "2", "3"]


def test_changed_code_stops_the_batch_until_it_is_kept_or_redone(cli):
    cli.steps(SQUARE)
    cli.write("in.jsonl", numbered(3))
    cli(*EACH)
    cli.steps(SQUARE.replace("n * n", "n + n + 0"))
    done = cli(*EACH, status=2)
    assert done.out == ""
    assert "in.jsonl:1: " in done.err and "(work: the function work)" in done.err
    assert "`--changed redo`" in done.err
    assert cli(*EACH, "--changed", "keep").lines == [{"n": 9}]
    assert cli(*EACH, "--changed", "redo", "--processes", "1").lines == [{"n": 6}]
    assert cli(*EACH).lines == [{"n": 6}]
    assert cli.calls == ["3", "3"]


def test_a_key_names_the_runs(cli):
    cli.steps(SQUARE)
    cli.write("in.jsonl", '{"id": "a", "n": 2}\n{"id": 7.0, "n": 3}\n{"n": 4}\n{"id": "a", "n": 5}\n')
    done = cli(*EACH, "--key", "id", status=2)
    assert done.lines == [{"n": 4}, {"n": 9}, None, None]
    assert "in.jsonl:3: it has no `id`" in done.err and "in.jsonl:4: an earlier line" in done.err
    assert cli("read", "7", "work.n").lines == [9]

    cli.write("in.jsonl", '{"id": "a", "n": 6}')
    assert "had another input (`n`). Add `--changed redo`" in cli(*EACH, "--key", "id", status=2).err
    assert cli(*EACH, "--key", "id", "--changed", "redo").lines == [{"n": 36}]
    assert "need --each" in cli(*EACH, "--key", "id", "--no-store", status=2).err


TYPED = [
    {"code": "007", "count": 2, "urgent": True, "tags": ["a", "b"], "note": "1.10"},
    {"code": 'x, "y"\nz', "count": None, "urgent": False, "tags": None, "note": ""},
]
CSV = 'code,count,urgent,tags,note\n007,2.0,TRUE,"[""a"", ""b""]",1.10\n"x, ""y""\nz",,no,,\n'
TSV = 'code\tcount\turgent\ttags\tnote\n007\t2\ttrue\t["a", "b"]\t1.10\n"x, ""y""\nz"\t\t0\t\t\n'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("in.csv", CSV),
        ("in.csv", "\ufeffOrders, May,,,\n,,,,\n\n" + CSV.replace("code,count", "Code ,COUNT") + ",,,,\n"),
        ("in.csv", "sep=;\n" + TSV.replace("\t", ";")),
        ("in.txt", TSV),
        ("in.json", json.dumps(TYPED, indent=2)),
    ],
    ids=["csv", "titles", "semicolons", "tsv", "array"],
)
def test_tables_and_arrays_give_typed_inputs(cli, name, content):
    cli.write(name, content.encode())
    got = [line["got"] for line in cli("run", "echo.yaml", "--each", name).lines]
    assert got == TYPED
    assert type(got[0]["count"]) is int


def test_a_bad_row_is_named_by_its_line(cli):
    cli.write("in.csv", 'code,count\n"a\nb",1\nc,1,5\nd\ne,1.000\nf,2.5\nSum,3\ng,"2,5"\nTotal,9\n')
    done = cli("run", "echo.yaml", "--each", "in.csv", status=2)
    assert [line is None for line in done.lines] == [False, True, True, True, True, False, True, True]
    causes = ("4: the header has 2", "5: the header has 2", "6: `count` is 1.000", "7: the input's field")
    causes += ("9: `count` is 2,5; write decimals with a point", "10: the last row looks like a total")
    assert all(f"in.csv:{cause}" in done.err for cause in causes)


def test_a_file_whose_first_lines_are_all_refused_gets_one_message(cli):
    cli.write("in.jsonl", "a,b\n" * 5000)
    done = cli("run", "echo.yaml", "--each", "in.jsonl", status=2)
    assert done.out == ""
    assert len(done.err.splitlines()) == 2 and "The first 20 inputs were refused" in done.err


def test_a_changed_common_input_runs_again(cli):
    cli.steps(SQUARE)
    cli.write("in.jsonl", "{}\n")
    assert cli(*EACH, "-i", "n=2").lines == [{"n": 4}]
    assert cli(*EACH, "-i", "n=3").lines == [{"n": 9}]


def test_failed_and_bad_lines_are_named_and_the_rest_go_on(cli):
    cli.steps("def work(n): return {'n': 6 // n}")
    cli.write("in.jsonl", numbered(1, 0, 2))
    done = cli(*EACH, status=1)
    assert done.lines == [{"n": 6}, None, {"n": 3}]
    assert "in.jsonl:2: " in done.err and "3 inputs, 1 failed" in done.err

    cli.write("in.jsonl", b'{"n": 1,\n\n5\n{"n": "\xe9"}\n{"n": Nan}\n{"n": 3}')
    done = cli(*EACH, "--json", status=2)
    assert [result["status"] for result in done.lines] == ["Error"] * 4 + ["Success"]
    assert [line.split(":")[1] for line in done.err.splitlines()[:-1]] == ["1", "3", "4", "5"]


def test_paused_lines_are_answered_one_by_one_and_then_collected(cli):
    cli.write(
        "ask.yaml",
        """
        nodes: [{id: ask, type: checkpoint}, {id: done, type: response, config: {output: {a: ask.a}}}]
        edges: [{from: ask, to: done}]
        """,
    )
    cli.write("in.jsonl", "{}\n")
    assert "in.jsonl:1: Paused at ask[0]" in cli("run", "ask.yaml", "--each", "in.jsonl", status=3).err
    cli("resume", "-a", "a=1")
    assert cli("run", "ask.yaml", "--each", "in.jsonl").lines == [{"a": 1}]


def test_a_bom_crlf_and_blank_lines_change_nothing(cli):
    cli.write("in.jsonl", '{"code": "東京\u2028"}\r\n\r\n  \r\n{"code": "b"}\r\r'.encode("utf-8-sig"))
    lines = cli("run", "echo.yaml", "--each", "in.jsonl").out.split("\n")[:-1]
    assert [json.loads(line)["got"]["code"] for line in lines] == ["東京\u2028", "b"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (numbered(1, 2).encode("utf-16"), "save the file as UTF-8"),
        (b'{\n"n": 1\n}', "for one input, use --input"),
        (b'[{"n": 1},\n{"n"', "inputs:2: not valid JSON"),
        (b"007,1\n008,2\n", "no header with a field that the workflow reads"),
        (b"code,Code\n1,2\n", "two columns are called `code`"),
        (b'code,count\n"a,1\nb,2\n', "inputs:2: the quotes"),
    ],
)
def test_another_kind_of_file_is_refused_at_once(cli, content, message):
    cli.write("inputs", content)
    done = cli("run", "echo.yaml", "--each", "inputs", status=2)
    assert message in done.err and done.out == ""


def test_results_come_out_before_the_input_ends(cli):
    with cli.start("run", "echo.yaml", "--each", "-", "--no-store", "--workers", "1") as process:
        process.stdin.write('{"count": 1}\n' * 100)
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["got"]["count"] == 1
        finish(process, 0)


def test_processes_share_the_work_and_keep_standard_output_clean(cli):
    cli.steps("def work(n): print('noise'); return {'n': [n, os.getpid()]}")
    cli.write("in.jsonl", numbered(*range(20)))
    process = cli.start(*EACH, "--processes", "2")
    numbers, pids = zip(*(line["n"] for line in finish(process, 0).lines), strict=True)
    assert numbers == tuple(range(20))
    assert process.pid not in pids


@pytest.mark.skipif(os.name == "nt", reason="sends signals")
@pytest.mark.parametrize("place", ["--workers", "--processes"])
@pytest.mark.parametrize(("stop", "status"), [("SIGKILL", -9), ("SIGINT", 130)])
def test_a_stopped_batch_goes_on_where_it_was(cli, place, stop, status):
    cli.steps(HOLD_AT_3)
    cli.write("in.jsonl", numbered(1, 2, 3, 4))
    process = cli.start(*EACH, place, "1")
    cli.wait_until_held()
    process.send_signal(getattr(signal, stop))
    if stop == "SIGINT" and "Ctrl-C again" in process.stderr.readline():
        process.send_signal(signal.SIGINT)
    finish(process, status)  # its pipes close only when its workers are gone too
    cli.write("go", "")
    assert cli(*EACH).lines == [{"n": n} for n in (1, 2, 3, 4)]
    assert sorted(cli.calls) == ["1", "2", "3", "3", "4"]


def test_dask_workers_get_the_executors_file(cli):
    distributed = pytest.importorskip("distributed")
    cli.steps("def work(n): return {'n': [n, os.getpid()]}")
    cli.write("in.jsonl", numbered(1, 2, 3))
    options = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster:
        [worker] = cluster.workers.values()
        done = cli(*EACH, "--dask", cluster.scheduler_address)
        assert done.lines == [{"n": [n, worker.pid]} for n in (1, 2, 3)]
