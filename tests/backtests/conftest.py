import loopledger
import pytest
from stores.conftest import children, postgres, where

from . import desk

__all__ = ["children", "postgres", "where"]


@pytest.fixture(autouse=True)
def log(tmp_path, monkeypatch):
    monkeypatch.setenv("DESK_LOG", str(tmp_path / "log"))


@pytest.fixture
def store(tmp_path):
    with loopledger.Store(tmp_path / "runs.db") as store:
        yield store


@pytest.fixture
def week(store):
    return desk.week(store)
