"""Marks the tests that `./dev check` leaves out, by the fixtures that they use."""

import signal

import pytest

# A shell's background job ignores Ctrl-C, and so would the processes that the tests start and interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

MARKS = {
    "server": "needs PostgreSQL, a browser, a Dask cluster or an HTTP server",
    "slow": "starts many processes, or takes more than about two seconds",
}
FIXTURES = {
    "server": {"browser", "cluster", "mcp", "model_url", "postgres", "server", "services"},
    "slow": {"children", "cli", "pool"},
}


def pytest_configure(config):
    for name, meaning in MARKS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        used = {*item.fixturenames} - parameters.keys()
        if any(isinstance(value, str) and value == "postgres" for value in parameters.values()):
            used.add("postgres")  # a fixture such as `where` asks for it only when it runs
        for name, fixtures in FIXTURES.items():
            if used & fixtures:
                item.add_marker(name)
