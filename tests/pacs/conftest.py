import pytest


@pytest.fixture(autouse=True)
def own_signal_handlers(monkeypatch):
    """These tests run commands in this process, whose handlers must stay as they are."""
    monkeypatch.setattr("signal.signal", lambda *_: None)
