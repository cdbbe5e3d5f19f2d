"""Images and PDFs reach each protocol as media, and never as text."""

import base64
import json
import re
from dataclasses import dataclass

import pytest
from loopledger.testing import Scripted, tool_call

from .flows import asking
from .server import Say, fail
from .vendors import PDF, PNG, VENDORS, calling

DRAW = [{"name": "draw", "ref": "draw"}]


@dataclass
class Chart:
    title: str
    picture: bytes


@pytest.fixture(params=[*VENDORS, "openai_compatible", "gemini"])
def build(request, server):
    if request.param in VENDORS:
        return lambda **options: calling(server, request.param, **options)
    return lambda **options: asking({"kind": request.param, "base_url": server.url}, **options)


def is_sent_as_media(content, body):
    data, sent = base64.b64encode(content).decode(), json.dumps(body)
    field = r'"(image_url|document_url|url|file_data|data|bytes)": "(data:[a-z/]+;base64,)?'
    return sent.count(data) == 1 and re.search(field + re.escape(data), sent)


def test_in_a_users_message(server, build):
    server.script("ok")
    build(files=["input.pdf"], images=["input.png"]).run({"pdf": PDF, "png": PNG})
    assert is_sent_as_media(PNG, server.bodies[0]) and is_sent_as_media(PDF, server.bodies[0])


def test_in_a_tools_result(server, build):
    server.script(Say(calls=[("draw", {})]), "ok")
    build(tools=DRAW, executors={"draw": lambda: [Chart("Sales", PNG), PDF]}).run({})
    assert is_sent_as_media(PNG, server.bodies[1]) and is_sent_as_media(PDF, server.bodies[1])
    assert "Sales" in server.requests[1].text


@pytest.mark.parametrize(
    ("returned", "told"),
    [
        (PNG, "[attachment 1: image/png]"),
        (Chart("Sales", PNG), '{"title": "Sales", "picture": "[attachment 1: image/png]"}'),
        (
            {"sound": bytes(5000), "hash": b"abc"},
            '{"sound": "[5000 bytes that can\'t be shown]", "hash": "YWJj"}',
        ),
    ],
    ids=["alone", "in a class", "other bytes"],
)
def test_the_text_of_a_result_says_where_its_files_stood(returned, told):
    model = Scripted([tool_call("draw"), "ok"])
    asking(model, tools=DRAW, executors={"draw": lambda: returned}).run({})
    content = model.requests[1].messages[-1]["content"]
    assert (content if isinstance(content, str) else content[0]["text"]) == told


def test_a_model_that_reads_no_images_is_told_that_a_tools_image_is_left_out(server):
    def text_only(request):
        return (
            fail(400, "unknown variant `image_url`, expected `text`") if "image_url" in request.text else "ok"
        )

    server.script(Say(calls=[("draw", {})]))
    server.otherwise = text_only
    result = asking({"base_url": server.url}, tools=DRAW, executors={"draw": lambda: PNG}).run({})
    assert [bool(call.error) for call in result.model_calls] == [False, True, False]
    assert "can't be shown" in server.bodies[-1]["messages"][-1]["content"]

    own = asking({"base_url": server.url}, images=["input.png"]).run({"png": PNG}, check=False)
    assert "unknown variant" in own.error
