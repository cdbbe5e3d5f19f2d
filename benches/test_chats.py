"""What a chat's turn costs, early and late, and how its store grows."""

import itertools

import loopledger
import pytest
from loopledger import ModelReply

TURNS = 2000
NUMBERS = itertools.count()


def chat_partner(**config):
    config = {"provider": "llm", "messages": "input.messages", **config}
    talk = {"id": "talk", "type": "generate", "config": config}
    done = {"id": "done", "type": "response", "config": {"output": {"reply": "talk.output"}}}

    class Echo:
        async def complete(self, request, on_token):
            return ModelReply(request.messages[-1]["content"][:700].upper())

    definition = {"name": "echo", "nodes": [talk, done], "edges": [{"from": "talk", "to": "done"}]}
    return loopledger.Workflow(definition, providers={"llm": Echo()}).as_agent()


def talk(agent, store, id, turns, characters=150):
    """Each turn opens the chat anew, as a web server would."""
    for _ in range(turns):
        agent.session(id=id, store=store).send(f"{next(NUMBERS)} ".ljust(characters, "x"))


def size_of(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


def test_a_stored_chat_with_summaries(compare, report, tmp_path):
    """The window holds about 35 turns. A sample is 40 turns, so a late one pays for two summaries."""
    agent, sizes, rounds = chat_partner(summarize=True, max_context_tokens=4000), [], 5
    for _ in range(2):
        with loopledger.Store(tmp_path / "chats.db") as store:
            talk(agent, store, "long", TURNS // 2)
        sizes.append(size_of(tmp_path))
    report(f"{sizes[0] / 1e6:.1f} MB after {TURNS // 2:,} turns, and {sizes[1] / 1e6:.1f} MB after {TURNS:,}")
    ids = map(str, itertools.count())
    with loopledger.Store(tmp_path / "chats.db") as store:
        compare(
            {
                "turns 1 to 40": lambda: talk(agent, store, next(ids), 40),
                f"turns after {TURNS:,}": lambda: talk(agent, store, "long", 40),
            },
            per=40,
            rounds=rounds,
        )


@pytest.mark.parametrize("characters", [150, 700])
def test_a_chat_without_summaries(compare, report, tmp_path, characters):
    """Each turn is given the whole chat, here of 300 turns."""
    agent = chat_partner()
    with loopledger.Store(tmp_path / "chats.db") as store:
        talk(agent, store, "long", 300, characters)
    report(f"{size_of(tmp_path) / 300 / 1000:.1f} kB a turn, with its run")
    with loopledger.Store(tmp_path / "chats.db") as store:
        in_memory = agent.session(agent.session(id="long", store=store).to_json())
        compare(
            {
                "a stored turn, among the first": lambda: talk(agent, store, "new", 1, characters),
                "a stored turn, after 300": lambda: talk(agent, store, "long", 1, characters),
                "a turn in memory, after 300": lambda: in_memory.send("x" * characters),
            },
            rounds=9,
        )
