import pickle
import traceback

import loopledger
import pytest
import yaml
from definition_support import answering, error_of

SECRET = "s3cr3t-value"
NODES = "nodes: [{id: start, type: start}]\n"
SERVER = "url: 'http://localhost:1'"


@pytest.fixture
def stored(tmp_path):
    """The definition that a store keeps of a workflow."""

    def stored(workflow):
        store = loopledger.Store(tmp_path / "runs.db")
        return store.definition(workflow.run({}, store=store).run_id)

    return stored


@pytest.mark.parametrize(
    "section",
    [
        "providers:\n  p:\n    api_key: SECRET\n    default_model: m",
        "providers:\r\n  判:\r\n    api_key: 'SECRET'\r\n",
        'providers: {p: {"api_key": "SECRET", default_model: m}}',
        'providers: {p: {"api\\x5fkey": SECRET}}',
        "providers:\n  p:\n    api_key: >-\n      SECRET\n\n    default_model: m",
        "providers:\n  p:\n    api_key: ${KEY:-SECRET}",
        "providers: {p: {api_key: &k !!str SECRET}, q: {api_key: *k}}",
        "x-k: &k SECRET\nproviders: {p: {api_key: *k}}",
        "x-p: &p {api_key: SECRET}\nproviders: {p: {<<: *p, api_key: '${KEY}'}}",
        "x-spare: &spare {api_key: SECRET}",
        "x-all: &all {providers: {p: {api_key: SECRET}}}\n<<: *all",
        "providers:\n  p:\n    # api_key: SECRET\n    api_key: ${KEY}",
        f"mcp_servers:\n  s:\n    {SERVER}\n    auth:\n      type: bearer\n      token: SECRET",
        f"x-a: &a {{type: api_key, token: SECRET}}\nmcp_servers: {{s: {{{SERVER}, auth: *a}}}}",
        "mcp_servers: {s: {url: 'http://localhost:1/mcp?team=a&apiKey=SECRET&sig=SECRET'}}",
        "mcp_servers:\n  s:\n    url: http://me:SECRET@localhost:1/mcp",
        "x-u: &u http://localhost:1/v1?key=SECRET\nproviders: {p: {base_url: *u}, q: {base_url: *u}}",
    ],
)
def test_a_stored_definition_has_no_secret_and_still_runs(stored, section):
    text = stored(loopledger.loads(answering(5, section.replace("SECRET", SECRET) + "\n# kept")))
    assert SECRET not in text
    assert "# kept" in text
    assert loopledger.loads(text).run({}).output == {"x": 5}


def test_what_is_no_secret_is_stored_as_written(stored):
    above = "providers:\n  p: {api_key: '${KEY}'}\n  q:\n    api_key: ${KEY:-}\nx-v: &v {api_key: mine}"
    text = answering("{value: [*v, '# token: a', {auth: b}]}", above)
    assert stored(loopledger.loads(text)) == text


def test_a_mapping_is_stored_as_yaml_that_means_the_same(stored):
    value = ["1e3", "0o17", "010", "no", "", "~", "a\x85b\u2028", 1e20, 10**30, {"<<": 1, "5": None}]
    node = {"id": "done", "type": "response", "config": {"output": {"x": {"value": [value, value]}}}}
    text = stored(loopledger.Workflow({"nodes": [node], "providers": {"p": {"api_key": SECRET}}}))
    assert SECRET not in text
    assert loopledger.loads(text).run({}).output == {"x": [value, value]}


@pytest.mark.parametrize(
    "section",
    [
        "providers: {p: {api_key: SECRET, kind: 5}}",
        "providers:\n  p:\n    apikey: SECRET",
        "providers:\n  p:\n    key: SECRET",
        "providers:\n  p: SECRET",
        "providers:\n  - SECRET",
        "providers:\n  p: {api_key:SECRET}",
        "providers:\n  p:\n    api_key:SECRET",
        "providers:\n  p:\n    api_key: a\n    api_key: SECRET",
        "providers:\n  p:\n    api_key:\n      - SECRET",
        "providers:\n  p:\n    api_key: !SECRET",
        "providers:\n  p:\n    api_key: *SECRET",
        'providers:\n  p:\n    api_key: "SECRET',
        "providers:\n  p:\n    api_key:\n\tSECRET",
        "providers:\n  p:\n    api_key: >\n      a\n     SECRET",
        "providers:\n  p:\n    kind: openai\n   api_key: SECRET",
        "provider: {p: {api_key: SECRET}}",
        "api_key: SECRET",
        "name: [1]  # api_key: SECRET",
        "key: &k SECRET\nproviders: {p: {api_key: *k}}",
        "x-k: &k SECRET: a\nproviders: {p: {api_key: *k}}",
        f"mcp_servers:\n  s:\n    {SERVER}\n    auth: Bearer SECRET",
        f"mcp_servers:\n  s:\n    {SERVER}\n    auth:\n      value: SECRET",
        f"mcp_servers:\n  s:\n    {SERVER}\n    auth: {{SECRET}}",
        f"mcp_servers:\n  s:\n    {SERVER}\n    headers: {{X-Key: SECRET}}",
    ],
)
def test_an_error_shows_no_secret(section):
    error = error_of(NODES + section.replace("SECRET", SECRET) + "\n")
    assert error.line > 1
    assert SECRET not in "".join(traceback.format_exception(error))
    assert SECRET.encode() not in pickle.dumps(error)


def test_an_error_about_a_mapping_shows_no_secret():
    error = error_of(yaml.safe_load(NODES) | {"providers": {"p": SECRET, "q": {"api_key": [SECRET]}}})
    assert len(error.faults) == 2
    assert SECRET not in repr(error)


def test_the_lines_beside_a_secret_are_shown():
    error = error_of(f"{NODES}providers:\n  p:\n    api_key: {SECRET}\n    kind: openia\n")
    assert (error.text, error.suggestion) == ("    kind: openia", "did you mean `openai`?")


def with_config(config, above=""):
    text = (
        f"{above}\nnodes:\n  - {{id: first, type: start}}\n  - {{id: call, type: call, config: {config}}}\n"
    )
    return text + "edges: [{from: first, to: call}]"


CALL = {"call": lambda ctx, **variables: {}}


@pytest.mark.parametrize(
    ("config", "above"),
    [
        *((f"{{{name}: SECRET}}", "") for name in ("api_key", "password", "token", "secret", "API_KEY")),
        ("{database: {user: me, password: 'SECRET'}}", ""),
        ("{headers: [{Authorization: Bearer SECRET}]}", ""),
        ("{secret: [SECRET, {b: SECRET}]}", ""),
        ("{variables: {api_key: SECRET}}", ""),
        ("{variables: {token: {from: input.token, default: SECRET}}}", ""),
        ("{variables: {login: {value: {password: SECRET}}}}", ""),
        ("{token: *t}", "x-t: &t SECRET"),
        ("{<<: *login}", "x-login: &login {password: SECRET}"),
    ],
)
def test_a_secret_in_a_nodes_config_is_left_out_and_load_says_so(stored, config, above):
    text = stored(loopledger.loads(with_config(config, above).replace("SECRET", SECRET), executors=CALL))
    assert SECRET not in text
    for load, definition in ((loopledger.loads, text), (loopledger.Workflow, yaml.safe_load(text))):
        with pytest.raises(loopledger.DefinitionError, match="node `call` had a secret here"):
            load(definition, executors=CALL)


def test_what_only_looks_like_a_secret_in_a_nodes_config_stays(stored):
    variables = "{token: {from: first.token, default: null}, secret: input.secret}"
    text = with_config(f"{{max_tokens: 5, secret: false, password: '${{PASSWORD}}', variables: {variables}}}")
    text = "input: {fields: [{name: secret, default: 1}]}" + text
    assert stored(loopledger.loads(text, executors=CALL)) == text
