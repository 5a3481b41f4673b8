"""These run on a Python that has no agent, so a broken guard would reach nothing."""

import importlib

import pytest

from tests.support import loopback


def test_refuses_outside_an_event_loop(monkeypatch):
    monkeypatch.setattr(loopback, "has_only_loopback", lambda: True)
    with pytest.raises(ImportError, match="outside a running event loop"):
        importlib.import_module("ai.backend.common")


async def test_refuses_where_there_is_a_network(monkeypatch):
    monkeypatch.setattr(loopback, "has_only_loopback", lambda: False)
    with pytest.raises(ImportError, match="only loopback"):
        importlib.import_module("ai.backend.common")
