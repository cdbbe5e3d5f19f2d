import os
import socket

import pytest

from .server import ModelServer
from .vendors import VENDORS

_SDK_PREFIXES = ("OPENAI_", "ANTHROPIC_", "AWS_", "AZURE_", "GOOGLE_", "MISTRAL_", "OTEL_")


@pytest.fixture(autouse=True)
def no_real_credentials(monkeypatch):
    for name in list(os.environ):
        if name.endswith(("_API_KEY", "_BASE_URL")) or name.startswith(_SDK_PREFIXES):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, os.devnull)


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """An SDK that reaches for its service is stopped before it sends anything."""
    strays = []

    def guarded(function, host_of):
        def call(*arguments, **options):
            host = host_of(*arguments, **options)
            if host not in ("127.0.0.1", b"127.0.0.1", "localhost", "::1", None):
                strays.append(host)
                raise OSError(f"{host} is not on loopback")
            return function(*arguments, **options)

        return call

    monkeypatch.setattr(socket, "getaddrinfo", guarded(socket.getaddrinfo, lambda host, *_, **__: host))
    connect = guarded(socket.socket.connect, lambda _, to: to[0] if isinstance(to, tuple) else None)
    monkeypatch.setattr(socket.socket, "connect", connect)
    yield
    assert strays == []


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture(params=["openai", "anthropic"])
def kind(request):
    return request.param


@pytest.fixture
def provider(server, kind):
    return {"kind": kind, "base_url": server.url}


@pytest.fixture(params=VENDORS)
def vendor(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param
