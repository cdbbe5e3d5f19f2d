"""A workflow as a chat partner."""

from .session import Agent, Session
from .turns import with_history

__all__ = ["Agent", "Session", "with_history"]
