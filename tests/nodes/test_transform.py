import asyncio
import datetime
import signal
import subprocess
import sys
import sysconfig
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import loopledger
import pytest

from .flows import DEADLINE, build, chain, node, save

MEMORY = "more than 256 MiB of memory"
# A million copies of a string of 1 MiB. They share its bytes, until something spells them out.
TERABYTE = 'let s = "x"; for i in 0..20 { s += s; } let a = [s]; for i in 0..20 { a += a; } '
# Each would take its five seconds of CPU time.
SLOW_OPERATIONS = 'let s = ""; s.pad(1000000, "é"); loop { s.to_upper(); }'
SLOW_LITERAL = f'loop {{ "{"é" * 10_000}".to_upper(); }}'


def transforming(names=(), **config):
    return chain(node("t", "transform", variables={name: f'input["{name}"]' for name in names}, **config))


def outputs(script, **variables):
    return build(transforming(variables, script=script)).run(variables).read("t[-1]")


def failure(script, **variables):
    with pytest.raises(loopledger.RunFailed) as caught:
        outputs(script, **variables)
    return str(caught.value)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("#{a: 1, b: [2.5, ()]}", {"a": 1, "b": [2.5, None]}),
        ("[1, 'é']", {"result": [1, "é"]}),
        ("let x = 1;", {"result": None}),
        ('unique([2, 1, 2, "2", [1], [1]])', {"result": [2, 1, "2", [1]]}),
        ('json_encode(#{b: "é\\n", a: [1.5]})', {"result": '{"a":[1.5],"b":"é\\n"}'}),
        ('parse_json(`{"a": [1, null]}`)', {"a": [1, None]}),
        ("let least = 2; [3, 1, 2].filter(|x| x >= least).order()", {"result": [2, 3]}),
        ('let s = "a,b"; s.replace(",", "--"); s.pad(5, "!"); s.split("-")', {"result": ["a", "", "b!"]}),
        ('let a = [2, 1]; a.sort(); a.pad(3, "x"); `${a}`', {"result": '[1, 2, "x"]'}),
        ('switch 1 + 1 { 2 => "two", _ => "other" }', {"result": "two"}),
        ("let n = 0; let add = || n += 1; add.call(); add.call(); n", {"result": 2}),
        ("let n = [1]; let get = || n; [n, get.call(), #{n: n}]", {"result": [[1], [1], {"n": [1]}]}),
        ("let n = #{a: 'é'}; let get = || n; n", {"a": "é"}),
        ("fn sum(n) { if n == 0 { 0 } else { n + sum(n - 1) } } sum(150)", {"result": 11325}),
    ],
)
def test_scripts(script, expected):
    assert outputs(script) == expected


def test_now_and_uuid():
    before = datetime.datetime.now(datetime.UTC).replace(microsecond=0)
    now, first, second = outputs("[now(), uuid(), uuid()]")["result"]
    moment = datetime.datetime.strptime(now, "%Y-%m-%dT%H:%M:%SZ").replace(tzinfo=datetime.UTC)
    assert before <= moment <= datetime.datetime.now(datetime.UTC)
    assert (uuid.UUID(first).version, first != second) == (4, True)


def test_values_come_back_exactly():
    deep = []
    for _ in range(190):
        deep = [deep]
    value = [-(2**63), 2**63 - 1, 0.1 + 0.2, 1e300, 5e-324, 1.0, True, None, "\0😀`${x}`", {"": {}}, deep]
    assert repr(list(outputs("value", value=value)["result"])) == repr(value)


def test_any_name_is_reached_through_vars():
    assert outputs('_vars["a key"] + ctx', **{"a key": 1, "ctx": 2}) == {"result": 3}


def test_a_run_leaves_nothing_for_the_next(driver):
    workflow, items = build(transforming(["items"], script="items.push(1); items")), []
    assert [driver.run(workflow, {"items": items}).read("t.result") for _ in range(2)] == [[1], [1]]


@pytest.mark.parametrize(
    ("script", "variables", "message"),
    [
        ("let a = 1;\na / 0", {}, "Division by zero: 1 / 0 (line 2 of the script: `a / 0`)"),
        ('throw "no such order"', {}, "no such order"),
        ("missing + 1", {}, "Variable not found: missing"),
        ("#{a: [0.0 / 0.0]}", {}, "`value.a[0]` is NaN, which has no JSON form"),
        ("#{f: || 1}", {}, "`value.f` is of the type `Fn`"),
        ("n", {"n": [2**63]}, "the variable `n`: a script's integers have 64 bits"),
        ("text", {"text": "\ud800"}, "can't read the variable `text`: its text has half of a surrogate pair"),
        ('parse_json("{")', {}, "can't read this as JSON"),
        ('parse_json("9223372036854775808")', {}, "64 bits"),
        ("sleep(1000)", {}, "can't sleep"),
        ('Fn("eval").call("1")', {}, "eval"),
    ],
)
def test_failures_say_why(script, variables, message):
    assert message in failure(script, **variables)


@pytest.mark.parametrize(
    "script",
    ["let a = ;", 'import "x" as x;', 'eval("1")', "(" * 50_000, "1" + "+1" * 50_000, "1;" * 600_000],
    ids=lambda script: script[:12],
)
def test_what_does_not_compile_is_refused_at_load(script):
    with pytest.raises(loopledger.DefinitionError, match="the script does not compile"):
        build(transforming(script=script))


@pytest.mark.parametrize("name", ["add", "add.rhai"])
def test_a_file_beside_the_workflow_is_read_at_load(tmp_path, name):
    (tmp_path / "add.rhai").write_bytes("\ufeff// é\r\n`a\r\nb` + n\r\n".encode())
    workflow = loopledger.load(save(tmp_path, main=transforming(["n"], file=name)))
    (tmp_path / "add.rhai").unlink()
    assert workflow.run({"n": 1}).read("t.result") == "a\nb1"


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "can't be read"), ("1".encode("utf-16"), "not UTF-8"), (b"1;\nlet = 2", "line 2 .*`let = 2`")],
)
def test_a_bad_file_is_refused_at_load(tmp_path, content, message):
    if content:
        (tmp_path / "add.rhai").write_bytes(content)
    with pytest.raises(loopledger.DefinitionError, match=message):
        loopledger.load(save(tmp_path, main=transforming(file="add")))


def test_a_script_prints_nothing(capfd):
    assert outputs('print("a"); debug([1]); print(#{}); 1') == {"result": 1}
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("loop { try { loop {} } catch {} }", "more than 10 million operations"),
        ("let a = []; a.pad(500_000, 1); loop { let b = a; }", "more than 5 seconds"),
        ("fn f() { f() } f()", "nests its calls too deeply"),
        ('let s = "x"; loop { s += s; }', MEMORY),
        ("let a = []; a.pad(1 << 40, 1)", MEMORY),
        ('let s = ""; s.pad(1 << 40, "x")', MEMORY),
        ('let s = "x"; for i in 0..23 { s += s; } s.split("")', MEMORY),
        (TERABYTE + 's.replace("x", s)', MEMORY),
        (TERABYTE + "a", MEMORY),
        (TERABYTE + "`${a}`", MEMORY),
        (TERABYTE + "a.sort()", MEMORY),
        (TERABYTE + "unique(a)", MEMORY),
        (TERABYTE + "throw a", MEMORY),
        (TERABYTE + "switch a { [1] => 1 }", MEMORY),
        ("let f; f = || f; switch f { 1 => 1 }", "nested too deeply"),
        ("let a = []; for i in 0..2000 { a = [a.take()]; } a", "nested too deeply"),
    ],
    ids=lambda text: text[-24:],
)
@pytest.mark.slow
def test_a_script_that_goes_too_far_fails_its_node(script, message, capfd):
    with pytest.raises(loopledger.RunFailed, match=message):
        outputs(script)
    assert capfd.readouterr() == ("", "")


def test_a_value_deeper_than_any_threads_stack_is_copied_and_dropped():
    script = 'let f = Fn("x"); for i in 0..200000 { f = Fn("x").curry(f.take()); } let g = f; 1'
    assert outputs(script) == {"result": 1}


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory as Linux reports it")
def test_a_closure_that_holds_itself_is_freed():
    script = 'let a = #{}; let text = ""; text.pad(20_000_000, "0123456789"); a.text = text; a.f = || a; 1'
    program = f"""
import loopledger, pathlib
workflow = loopledger.Workflow({transforming(script=script)!r})
for _ in range(15):
    workflow.run({{}})
print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""
    assert int(subprocess.check_output([sys.executable, "-c", program])) < 200_000


@pytest.mark.skipif(sysconfig.get_config_var("Py_GIL_DISABLED") == 1, reason="there is no GIL to let go of")
def test_python_goes_on_while_a_script_runs():
    workflow, finished, turns = build(transforming(script="for i in 0..3000000 {}")), threading.Event(), 0
    thread = threading.Thread(target=lambda: (workflow.run({}), finished.set()))
    thread.start()
    while not finished.wait(0.001):
        turns += 1
    thread.join(DEADLINE)
    assert turns > 10


@pytest.mark.parametrize(
    "work",
    ["", "for i in 0..100_000 {}", "let a = []; a.pad(2_000_000, 0);"],
    ids=["short", "long", "large"],
)
def test_a_script_sees_its_variables_unchanged_however_often_it_starts(work):
    script = f"items.push(2); _vars.items.push(3); {work} [items, _vars.items]"
    assert outputs(script, items=[1]) == {"result": [[1, 2], [1, 3]]}


@pytest.mark.slow
def test_variables_count_against_the_memory():
    text = "x" * (100 << 20)
    assert outputs("a.len()", a=text) == {"result": 100 << 20}
    assert MEMORY in failure("1", a=text, b=text, c=text)
    assert MEMORY in failure("a + a", a=text)


def test_threads_share_a_script():
    workflow = build(transforming(["n"], script="let sum = 0; for i in 0..n { sum += i } sum"))
    sizes = [3, 30_000] * 20
    with ThreadPoolExecutor(8) as threads:
        sums = threads.map(lambda n: workflow.run({"n": n}).read("t.result"), sizes)
    assert list(sums) == [sum(range(n)) for n in sizes]


def wait_until_idle():
    while True:
        before = time.process_time()
        time.sleep(0.2)
        if time.process_time() - before < 0.005:
            return


@pytest.fixture
def stops_early():
    """Fails the test if a script goes on until its limit of CPU time, on whatever thread."""
    before = time.process_time()
    yield
    wait_until_idle()
    assert time.process_time() - before < 3


@pytest.mark.parametrize("script", [SLOW_OPERATIONS, SLOW_LITERAL], ids=["large", "small"])
def test_a_timeout_stops_a_script(driver, script, stops_early):
    workflow = build(transforming(script=script, error_handling={"timeout_ms": 50}))
    with pytest.raises(loopledger.RunFailed, match="timed out"):
        driver.run(workflow, {})


def test_cancelling_a_run_stops_its_script(stops_early):
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(build(transforming(script=SLOW_OPERATIONS)).arun({}), 0.1))


@pytest.mark.parametrize("scripts", [1, 3])
def test_ctrl_c_stops_scripts(scripts, stops_early):
    nodes = [node(f"t{number}", "transform", script=SLOW_OPERATIONS) for number in range(scripts)]
    workflow = build({"nodes": nodes})
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    ctrl_c = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    try:
        with pytest.raises(KeyboardInterrupt):
            ctrl_c.start()
            workflow.run({})
    finally:
        ctrl_c.cancel()
        signal.signal(signal.SIGINT, handler)


def test_python_exits_while_a_daemon_thread_runs_a_script():
    program = f"""
import loopledger, threading, time
workflow = loopledger.Workflow({transforming(script=SLOW_OPERATIONS)!r})
threading.Thread(target=workflow.run, args=[{{}}], daemon=True).start()
time.sleep(0.1)
class Lingers:
    def __del__(self, sleep=time.sleep):
        sleep(0.1)
lingers = Lingers()
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=DEADLINE)
    assert (ended.returncode, ended.stderr) == (0, b"")
