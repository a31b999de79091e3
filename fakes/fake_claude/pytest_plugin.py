"""The `fleet` fixture. pytest loads this in every project that has us installed, so the work waits for a test."""

from collections.abc import Iterator
lazy from pathlib import Path

import pytest

lazy from fake_claude.fleet import Fleet


@pytest.fixture
def fleet_claude() -> Path | None:
    """The executable that `fleet` runs; None is `fake-claude`. Override this to use a real one."""
    return None


@pytest.fixture
def fleet(tmp_path_factory: pytest.TempPathFactory, fleet_claude: Path | None) -> Iterator[Fleet]:
    """An isolated sub-claude with its own daemon, project and fake API, all ended after the test."""
    with Fleet(tmp_path_factory.mktemp("fleet"), fleet_claude) as made:
        yield made
