import pytest
from harness import Daemon

pytest.register_assert_rewrite("contract")


@pytest.fixture
def daemon(tmp_path):
    daemon = Daemon(tmp_path)
    yield daemon
    daemon.kill()
