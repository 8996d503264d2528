"""These tests import the installed wheel. `./x test-python` builds and installs it."""

import os
import signal
from pathlib import Path

import pytest
from support import write_corpus

# A shell's background job ignores Ctrl-C, and the programs that the tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# TRL reports each trainer that is made.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(autouse=True)
def no_launcher(monkeypatch):
    for name in ("RANK", "WORLD_SIZE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus") / "corpus.jsonl", documents=120)


@pytest.fixture
def outside_data():
    """The folder of real data. Only tests that have it may download a model."""
    if not os.environ.get("TOKENLOOM_TEST_DATA"):
        pytest.skip("TOKENLOOM_TEST_DATA is unset")
    return Path(os.environ["TOKENLOOM_TEST_DATA"])
