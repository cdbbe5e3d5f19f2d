"""Stores keep the journals of runs in SQLite or PostgreSQL. What a journal means is the engine's business."""

from . import news
from .backtests import BacktestInfo
from .chats import CHAT_TAG, ChatInfo
from .commits import RunTaken
from .database import Damaged, Unavailable
from .events import StoredEvent
from .keys import KeyRuns
from .pauses import PendingPause, answer_schemas
from .queue import Queue, Taken, is_later
from .reading import StoredRun
from .repository import Repository
from .runs import UNDER_WAY, Found, Lane, RunInfo, name_digest
from .runset import Rows, RunSet, selection_of
from .selection import Selection
from .store import STATUSES, Store, repository_of
from .stored_chat import StoredChat
from .writer import Writer

__all__ = [
    "CHAT_TAG",
    "STATUSES",
    "UNDER_WAY",
    "BacktestInfo",
    "ChatInfo",
    "Damaged",
    "Found",
    "KeyRuns",
    "Lane",
    "PendingPause",
    "Queue",
    "Repository",
    "Rows",
    "RunInfo",
    "RunSet",
    "RunTaken",
    "Selection",
    "Store",
    "StoredChat",
    "StoredEvent",
    "StoredRun",
    "Taken",
    "Unavailable",
    "Writer",
    "answer_schemas",
    "is_later",
    "name_digest",
    "news",
    "repository_of",
    "selection_of",
]
