from contextlib import closing

import pytest

from qualify.bench.postgres import Postgres
from tests.gate.bench import Bench
from tests.support.service import alerts_stay_out_of_the_syslog, closed_port, webhook  # noqa: F401


@pytest.fixture(scope="session")
def postgres(need):
    with closing(Postgres(need("initdb"))) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def where(request, tmp_path):
    """A place for a new gate."""
    return (
        str(tmp_path / "gate.db") if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
    )


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path / "gate.db")
