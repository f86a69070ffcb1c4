import pytest

pytest.register_assert_rewrite("hosts", "plans", "support")

from hosts import Cluster, Host  # noqa: E402


@pytest.fixture
def here():
    host = Host()
    yield host
    host.end_all()


@pytest.fixture
def cluster():
    cluster = Cluster()
    try:
        cluster.build()
        yield cluster
    finally:
        cluster.close()
