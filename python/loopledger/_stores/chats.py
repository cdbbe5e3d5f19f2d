"""How a stored chat and the runs of its turns are told from other runs, which deleting must know."""

from __future__ import annotations

from .database import Execute
from .runs import Found

CHAT_TAG = "chat"  # the chat's id, on its own run and on those of its turns
TURN_TAG = "chat_turn"  # on a turn's run: how many records the chat had when that began
WORKFLOW_PREFIX = "chat with "

_IS_TURN = f"EXISTS (SELECT 1 FROM loopledger2_tags turn WHERE turn.run = t.run AND turn.name = '{TURN_TAG}')"


def run_ids(execute: Execute, chat: str) -> list[str]:
    """Its own and its turns', also those that an earlier chat with this id has left."""
    statement = (
        "SELECT run_id FROM loopledger2_tags t CROSS JOIN loopledger2_runs r "
        f"WHERE r.id = t.run AND t.name = '{CHAT_TAG}' AND t.value = ? AND {_IS_TURN} "
        "UNION SELECT run_id FROM loopledger2_runs WHERE run_id = ? AND substr(workflow, 1, ?) = ?"
    )
    values = chat, chat, len(WORKFLOW_PREFIX), WORKFLOW_PREFIX
    return [id for (id,) in execute(statement, values).fetchall()]


def is_in_open_chat(execute: Execute, found: Found) -> bool:
    """Whether it is a chat that can go on, or a turn that such a chat has yet to take in and discard."""
    statement = (
        "SELECT 1 FROM loopledger2_tags t CROSS JOIN loopledger2_runs chat "
        f"WHERE t.run = ? AND t.name = '{CHAT_TAG}' AND chat.run_id = t.value AND chat.is_cancelled = 0 "
        "AND substr(chat.workflow, 1, ?) = ? AND chat.started_at <= t.since "
        f"AND (chat.id = t.run OR {_IS_TURN})"
    )
    values = found.id, len(WORKFLOW_PREFIX), WORKFLOW_PREFIX
    return bool(found.run.tags and execute(statement, values).fetchall())
