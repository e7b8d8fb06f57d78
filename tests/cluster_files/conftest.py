import socket

import pytest


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """These files name clouds, and checking them must never reach one."""

    def refuse(*arguments, **_):
        pytest.fail(f"A network call was made: {arguments}")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
