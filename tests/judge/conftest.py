import pytest

from assayline.agents.judge import limits, retries
from tests.judge.fake_endpoint import FakeEndpoint


@pytest.fixture
def endpoint():
    with FakeEndpoint() as server:
        yield server


@pytest.fixture(autouse=True)
def short_delays(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_DELAY", 0.005)
    monkeypatch.setattr(limits, "LONGEST_PAUSE", 0.01)
