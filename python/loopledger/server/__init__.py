"""Serves workflows over HTTP, with a web page for operators. It needs the extra `server`."""

try:
    from .access import Access
    from .app import create_app
except ModuleNotFoundError as error:
    error.add_note("The server needs an extra: pip install 'loopledger[server]'")
    raise

__all__ = ["Access", "create_app"]
