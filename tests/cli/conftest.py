import pytest
from network.namespaces import Namespace, UnavailableError

pytest.register_assert_rewrite("hosts", "plans", "support")

from hosts import Cluster, Host  # noqa: E402


@pytest.fixture
def here():
    host = Host()
    yield host
    host.end_all()


@pytest.fixture
def namespaces():
    try:
        Namespace("probe").close()
    except UnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture
def cluster(namespaces):
    with Cluster() as cluster:
        yield cluster
