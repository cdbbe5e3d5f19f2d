"""What tells a setting that would be ignored from a harmless habit. The messages are in mistakes/."""

import loopledger
import pytest
from engine.flows import flow, node
from loopledger import DefinitionError
from loopledger.testing import Scripted

URL = "http://127.0.0.1:1/v1"


def answering(binding):
    return flow([node("draft", "start"), node("done", "response", output={"x": binding})], ["draft -> done"])


@pytest.mark.parametrize(
    "text",
    [
        "{{input.x}}",
        " {{ input.x }}\n",
        "${input.x}",
        "${{ input.x }}",
        "{input.x}",
        "$input.x",
        "$.input.x",
        "{{draft}}",
        "{{draft[*].x}}",
        "{{drfat.x}}",
        "Dear {{input.x}},",
        "{greeting} ${draft.x}!",
    ],
)
def test_a_wrapped_path_is_refused_unless_it_is_written_as_a_value(text):
    for binding in (text, ["draft.x", text], {"from": text, "default": 1}):
        with pytest.raises(DefinitionError, match="would not be filled in"):
            answering(binding)
    assert answering({"value": text}).run().output == {"x": text}


@pytest.mark.parametrize(
    "text",
    ["{{name}}", "Improve {{draft}}", "Hi {{user.name}}", "{draft}", "${HOME}", "$5.00", '{"a": 1.5}', "{}"],
)
def test_other_text_with_braces_or_dollars_stays_text(text):
    assert answering(text).run().output == {"x": text}


def test_a_setting_may_stay_beside_a_switch_that_is_written_as_off():
    config = {"items": "input.items", "subgraph": "one", "parallel": False, "max_concurrency": 4}
    config["error_handling"] = {"retry": 0, "retry_delay_ms": 500}
    start = node("start", config={"error_handling": {"retry": 0, "on_exhausted": "fail"}})
    workflow = flow(
        [node("each", "iterator", config=config)], file={"subgraphs": {"one": {"nodes": [start]}}}
    )
    assert workflow.run({"items": [1]}).read("each.results") == [{}]


def asking(prompt="{{n}}", provider="openai", file=None, **options):
    config = {"provider": provider, "model": "small", "template": "count"}
    file = {"templates": {"count": {"user_prompt": prompt}}, **(file or {})}
    return flow([node("ask", "generate", config=config, n=3)], file=file, **options)


@pytest.mark.parametrize(
    ("prompt", "sent"), [("Use {n} for {{n}}", "Use {n} for 3"), ("{other} ${n}", None), (r"\{{n}}", "{{n}}")]
)
def test_braces_in_a_prompt_are_text_unless_they_hide_a_variable(prompt, sent):
    model = Scripted(["ok"])
    if sent is None:
        with pytest.raises(DefinitionError, match=r"write `\{\{n\}\}`"):
            asking(prompt, providers={"openai": model})
    else:
        asking(prompt, providers={"openai": model}).run()
        assert model.requests[0].messages[-1]["content"] == sent


@pytest.mark.parametrize("id", ["opnai", "openia", "OpenAI", "open_ai"])
def test_a_misspelt_provider_is_refused_before_a_call_could_go_to_the_real_one(id):
    with pytest.raises(DefinitionError, match=f"given for `{id}`, but this node uses `openai`"):
        asking(providers={id: Scripted([])})
    with pytest.raises(DefinitionError, match=f"no node uses the provider `{id}`"):
        asking(file={"providers": {id: {"base_url": URL}}})


def test_spare_providers_are_no_fault():
    spare = {id: {"base_url": URL} for id in ("anthropic", "openai2", "openai_eu", "eu_openai", "local")}
    assert isinstance(asking(providers=spare, file={"providers": spare}), loopledger.Workflow)
    both = {"openai": Scripted(["ok"]), "OpenAI": Scripted([])}
    assert asking(providers=both).run().read("ask.output") == "ok"


def test_a_misspelt_mcp_server_is_refused_and_a_spare_one_is_not():
    def listing(id):
        nodes = [node("list", "mcp_tools", config={"server": "search"})]
        return flow(nodes, file={"mcp_servers": {"search": {"url": URL}}}, mcp_servers={id: {"url": URL}})

    with pytest.raises(DefinitionError, match="given for `serach`, but this node uses `search`"):
        listing("serach")
    assert isinstance(listing("maths"), loopledger.Workflow)


def iterating(inner, edges=(), **config):
    each = {
        "id": "each",
        "type": "iterator",
        "config": {"items": {"value": [1, 2]}, "subgraph": "one", **config},
    }
    return {"nodes": [each], "subgraphs": {"one": {"nodes": inner, "edges": list(edges)}}}


def giving(**output):
    return node("done", "response", output={"word": {"from": "input.word", "default": None}, **output})


@pytest.mark.parametrize(
    "definition",
    [
        iterating([giving()]),
        iterating([giving()], item_var="wrod", index_var="index"),
        iterating([node("start", "start"), node("done", "response", output={"word": "start.word"})]),
    ],
)
def test_a_subgraph_that_reads_another_name_than_its_items_is_refused(definition):
    with pytest.raises(DefinitionError, match=r"never reads the item(?s:.*)`item_var: word`"):
        loopledger.Workflow(definition)


@pytest.mark.parametrize(
    "definition",
    [
        iterating([giving()], item_var="word"),
        iterating([giving()], variables={"word": "the same"}),
        iterating([giving(item="input.item")]),
        iterating([giving(index="input.index")], index_var="index"),
        iterating([giving(all="input")]),
        iterating([node("start", "start"), giving(all="start")], [{"from": "start", "to": "done"}]),
        iterating([node("a", "start"), giving()], [{"from": "a", "to": "done", "condition": "a.item > 0"}]),
    ],
)
def test_a_subgraph_may_read_its_item_anywhere_or_need_none(definition):
    assert loopledger.Workflow(definition).run().read("each.success_count") == 2
