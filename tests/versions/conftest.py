import importlib
import os
import sys
from unittest import mock

import pytest

from .projects import HELPERS


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Gives a function that writes `steps.py` and `helpers.py`, perhaps with an edit, and imports them."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in ("steps", "helpers"):
            sys.modules.pop(name, None)

    def import_steps(code, old="", new=""):
        forget()
        for name, text in {"steps": code, "helpers": HELPERS}.items():
            (tmp_path / f"{name}.py").write_text(text.replace(old, new))
        importlib.invalidate_caches()
        return importlib.import_module("steps")

    with mock.patch.dict(os.environ):
        yield import_steps
    forget()
