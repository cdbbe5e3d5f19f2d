"""Stores keep the journals of runs in SQLite or PostgreSQL. What a journal means is the engine's business."""

from .chats import CHAT_TAG, TURN_TAG, WORKFLOW_PREFIX
from .database import Damaged
from .events import StoredEvent
from .finding import STATUSES
from .owning import RunMissing, RunTaken
from .pauses import PendingPause
from .queue import Queue
from .reading import StoredRun
from .rows import RunInfo
from .runs import Found
from .store import Store, open_store
from .writer import Writer

__all__ = [
    "CHAT_TAG",
    "STATUSES",
    "TURN_TAG",
    "WORKFLOW_PREFIX",
    "Damaged",
    "Found",
    "PendingPause",
    "Queue",
    "RunInfo",
    "RunMissing",
    "RunTaken",
    "Store",
    "StoredEvent",
    "StoredRun",
    "Writer",
    "open_store",
]
