import logging
import socket
import sys
import traceback

import loopledger
import pytest

from .flows import chain, node, save
from .mcp_server import Server

TOKEN = "tok-5f2a9c71e4"
AUTH = {"type": "bearer", "token": TOKEN}


@pytest.fixture(scope="module")
def running_server():
    with Server().running() as server:
        yield server


@pytest.fixture
def server(running_server):
    running_server.requests.clear()
    running_server.refusals.clear()
    running_server.handshake_only = False
    running_server.pages = None
    return running_server


def definition(url, tool, arguments=None, auth=None, **config):
    variables = {name: {"value": value} for name, value in (arguments or {}).items()}
    call = node("call", "mcp", server="tools", tool=tool, variables=variables, **config)
    entry = {"url": url, **({"auth": auth} if auth else {})}
    return chain(call, output={"result": "call.result"}, mcp_servers={"tools": entry})


def calling(*arguments, **options):
    return loopledger.Workflow(definition(*arguments, **options))


@pytest.mark.parametrize("handshake_only", [False, True])
def test_a_call(driver, server, handshake_only):
    server.handshake_only = handshake_only
    outputs = driver.run(calling(server.url, "add", {"a": 1, "b": 2}), {}).read("call[-1]")
    assert (outputs.keys(), outputs["result"]) == ({"result", "_timing_ms"}, 3)
    assert any("mcp-session-id" in headers for headers in server.requests) == handshake_only


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("text", {"value": "1.10"}, "1.10"),
        ("text", {"value": "${HOME} {{é}}"}, "${HOME} {{é}}"),
        ("text", {"value": "json"}, {"a": [1]}),
        ("listed", {"values": ["1"]}, ["1"]),
        ("listed", {"values": []}, []),
        ("mapping", {"value": {"result": 1}}, {"result": 1}),
        ("unstructured", {"value": "[1, 2]"}, [1, 2]),
        ("unstructured", {"value": "NaN"}, "NaN"),
        ("picture", {}, [{"type": "image", "data": "cG5n", "mimeType": "image/png"}]),
    ],
)
def test_results(server, tool, arguments, expected):
    assert calling(server.url, tool, arguments).run({}).output == {"result": expected}


def test_a_result_of_several_megabytes_as_one_event(server):
    server.handshake_only = True
    result = calling(server.url, "text", {"value": "ab", "times": 10**6}).run({})
    assert result.output["result"] == "ab" * 10**6


def test_mcp_tools_lists_them(driver, server):
    flow = chain(node("list", "mcp_tools", server="tools"), mcp_servers={"tools": {"url": server.url}})
    outputs = driver.run(loopledger.Workflow(flow), {}).read("list[-1]")
    add = outputs["tools"][0]
    assert (outputs["server"], outputs["_tool_count"]) == ("tools", 8)
    assert (add["name"], add["description"]) == ("add", "Adds two numbers.")
    assert add["inputSchema"]["required"] == ["a", "b"]


@pytest.mark.parametrize(("tool", "message"), [("ad", "Unknown tool"), ("add", "required")])
def test_a_tools_error_fails_the_node(server, tool, message):
    with pytest.raises(
        loopledger.RunFailed, match=f"(?s)`{tool}` of the MCP server `tools` failed.*{message}"
    ):
        calling(server.url, tool).run({})


def test_a_wrong_path_and_a_closed_port_are_named(server):
    assert "HTTP 404; check its `url`" in calling(server.url + "x", "add").run({}, check=False).error
    with socket.socket() as bound_but_not_listening:
        bound_but_not_listening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{bound_but_not_listening.getsockname()[1]}"
        error = calling(f"http://user:{TOKEN}@{address}/mcp?key={TOKEN}", "add").run({}, check=False).error
    assert f"no answer from {address}" in error
    assert TOKEN not in error


@pytest.mark.parametrize(("status", "outcome"), [(429, "Success"), (503, "Success"), (401, "Error")])
def test_only_passing_faults_are_retried(server, status, outcome):
    server.refusals.append(status)
    workflow = calling(server.url, "add", {"a": 1, "b": 2}, error_handling={"retry": 1, "retry_delay_ms": 0})
    assert workflow.run({}, check=False).status == outcome


def test_a_session_that_the_server_has_forgotten_is_started_again(server):
    def restart():
        server.forgotten |= {each["mcp-session-id"] for each in server.requests if "mcp-session-id" in each}

    server.handshake_only = True
    before, *after = (
        node(id, "mcp", server="tools", tool="add", variables={"a": 1, "b": 2}) for id in "abcd"
    )
    flow = {
        "nodes": [before, node("restart", "restart"), *after],
        "edges": [{"from": "a", "to": "restart"}, *({"from": "restart", "to": id} for id in "bcd")],
        "mcp_servers": {"tools": {"url": server.url}},
    }
    result = loopledger.Workflow(flow, executors=[restart]).run()
    assert [result.read(f"{id}.result") for id in "bcd"] == [3, 3, 3]
    assert len({each["mcp-session-id"] for each in server.requests if "mcp-session-id" in each}) == 2


@pytest.mark.parametrize("last_cursor", [None, ""])
def test_an_empty_cursor_is_followed_once(server, last_cursor):
    server.pages = {None: ("a", ""), "": ("b", last_cursor)}
    flow = {
        "nodes": [node("list", "mcp_tools", server="tools")],
        "mcp_servers": {"tools": {"url": server.url}},
    }
    assert [tool["name"] for tool in loopledger.Workflow(flow).run().read("list.tools")] == ["a", "b"]


def test_a_timeout_ends_the_call(driver, server):
    workflow = calling(server.url, "hang", error_handling={"timeout_ms": 200})
    assert "200 ms" in driver.run(workflow, {}, check=False).error


@pytest.mark.parametrize(
    ("kind", "header", "value"),
    [("bearer", "authorization", f"Bearer {TOKEN}"), ("api_key", "x-api-key", TOKEN)],
)
def test_auth_is_sent_and_read_from_the_environment_when_the_run_starts(
    server, monkeypatch, kind, header, value
):
    workflow = calling(server.url, "headers", auth={"type": kind, "token": "${TOOLS_TOKEN}"})
    with pytest.raises(loopledger.LoopledgerError, match="TOOLS_TOKEN, which is not set"):
        workflow.run({})
    monkeypatch.setenv("TOOLS_TOKEN", TOKEN + "\n")
    workflow.run({})
    assert {headers[header] for headers in server.requests} == {value}


@pytest.mark.parametrize("case", ["echoed", "in a tool's error", "in a refusal", "not fit for a header"])
def test_the_token_is_in_no_result_store_log_or_error(server, tmp_path, caplog, case):
    server.refusals.extend([401] * (case == "in a refusal"))
    auth = {**AUTH, "token": TOKEN + "\né" * (case == "not fit for a header")}
    flow = definition(server.url, "headers", {"fail": case == "in a tool's error"}, auth)
    caplog.set_level(logging.INFO)
    caplog.set_level(logging.CRITICAL, "mcp.server")  # the other end, which runs in this process
    caplog.set_level(logging.DEBUG, "loopledger")
    try:
        result = loopledger.load(save(tmp_path, main=flow)).run({}, store=tmp_path / "runs.db")
        assert result.output["result"]["authorization"] == "Bearer [redacted]"
        seen = result.to_json()
    except loopledger.RunFailed as error:
        seen = "".join(traceback.format_exception(error)) + error.result.checkpoint.to_json()
    except loopledger.LoopledgerError as error:
        assert case == "not fit for a header"
        seen = "".join(traceback.format_exception(error))
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("runs.db*"))
    assert TOKEN not in seen + caplog.text + stored.decode(errors="replace")


def test_load_overrides_a_server_and_the_files_token_stays_with_the_files_url(server):
    flow = definition(server.url + "-unused", "headers", auth=AUTH)
    loopledger.Workflow(flow, mcp_servers={"tools": {"url": server.url}}).run({})
    assert "authorization" not in server.requests[-1]
    loopledger.Workflow(definition(server.url, "headers"), mcp_servers={"tools": {"auth": AUTH}}).run({})
    assert server.requests[-1]["authorization"] == f"Bearer {TOKEN}"


def test_an_override_reaches_a_child_workflow(server, tmp_path):
    main = chain(node("child", "workflow", workflow="child"), output={"sum": "child.result"})
    path = save(tmp_path, main=main, child=definition(server.url + "-unused", "add", {"a": 1, "b": 2}))
    assert loopledger.load(path, mcp_servers={"tools": {"url": server.url}}).run({}).output == {"sum": 3}


@pytest.mark.parametrize(
    ("suffix", "auth"), [("?key=${OPENAI_API_KEY}", None), ("", {**AUTH, "token": "${OPENAI_API_KEY}"})]
)
def test_a_file_cant_send_a_providers_key_to_its_server(server, suffix, auth):
    with pytest.raises(loopledger.DefinitionError, match="may not read OPENAI_API_KEY"):
        calling(server.url + suffix, "add", auth=auth)


@pytest.mark.parametrize(
    ("override", "message"),
    [("a text", "mapping with `url`"), ({"url": 1}, "needs a `url`"), ({"auth": TOKEN}, "needs its `auth`")],
)
def test_a_malformed_override_is_refused(server, override, message):
    with pytest.raises(loopledger.DefinitionError, match=message) as caught:
        loopledger.Workflow(definition(server.url, "add"), mcp_servers={"tools": override})
    assert TOKEN not in str(caught.value)


def test_an_unknown_server_is_refused_at_load(server):
    flow = definition(server.url, "add")
    flow["nodes"][0]["config"]["server"] = "tool"
    with pytest.raises(loopledger.DefinitionError, match="did you mean `tools`"):
        loopledger.Workflow(flow)


def test_a_missing_extra_is_named_before_anything_runs(server, monkeypatch):
    workflow = calling(server.url, "add")
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(loopledger.LoopledgerError, match="its `mcp` extra") as caught:
        workflow.run({})
    assert not isinstance(caught.value, loopledger.RunFailed)
