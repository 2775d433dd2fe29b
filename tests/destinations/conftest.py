import pytest
from harness import Daemon
from kafka_broker import running_broker

pytest.register_assert_rewrite("contract")


@pytest.fixture
def daemon(tmp_path):
    daemon = Daemon(tmp_path)
    yield daemon
    daemon.kill()


@pytest.fixture(scope="session")
def kafka():
    with running_broker() as broker:
        yield broker


@pytest.fixture
def daemons(tmp_path):
    """Three daemons, each with a folder of its own."""
    group = [Daemon(tmp_path / name) for name in "abc"]
    for daemon in group:
        daemon.folder.mkdir()
    yield group
    for daemon in group:
        daemon.kill()
