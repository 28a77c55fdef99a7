"""The tests run one at a time, on the lab in LAB_DIR, or else on one of their own."""

import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness.scenario import Scenario  # noqa: E402 - only later imports get their assertions explained
from hivelab import lifecycle  # noqa: E402
from hivelab.layout import Lab  # noqa: E402
from hivelab.writer import Writer, open_writer  # noqa: E402


@pytest.fixture(scope="session")
def lab() -> Iterator[Lab]:
    if directory := os.environ.get("LAB_DIR"):
        yield Lab.open(directory)
    else:
        with lifecycle.temporary() as own:
            yield own


@pytest.fixture
def scenario(lab: Lab, tmp_path: Path) -> Iterator[Scenario]:
    with closing(Scenario(lab, tmp_path)) as scenario:
        yield scenario


@pytest.fixture(scope="module")
def shared_writer(lab: Lab) -> Iterator[Writer]:
    """A JVM takes seconds to start. One for each module keeps a metastore outage from affecting the others."""
    with open_writer(lab) as writer:
        yield writer


@pytest.fixture
def writer(shared_writer: Writer) -> Iterator[Writer]:
    yield shared_writer
    shared_writer.abort_all()
