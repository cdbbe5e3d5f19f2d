"""A workflow as a chat partner."""

from .session import Agent, Session
from .turns import share_history, with_history

__all__ = ["Agent", "Session", "share_history", "with_history"]
