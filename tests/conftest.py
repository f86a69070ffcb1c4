"""Fixtures for all folders, and the path to the Python package of the build under test."""

import os
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from network.namespaces import Namespace, UnavailableError
from peers.mps import NoMpsError, daemon, has_served

pytest.register_assert_rewrite("hosts", "plans", "support")

from hosts import Cluster, Host  # noqa: E402
from support import BINARY, need  # noqa: E402

PACKAGES = Path(BINARY).parents[1] / "python"

sys.path.insert(0, str(PACKAGES))
# A sanitized build's path turns leak checks off in all that Python starts, so only the tests that
# already run Python under the sanitizer pass it on.
if "LD_PRELOAD" in os.environ or not (PACKAGES / "sitecustomize.py").exists():
    os.environ["PYTHONPATH"] = os.pathsep.join(
        filter(None, [str(PACKAGES), os.environ.get("PYTHONPATH")])
    )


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


@pytest.fixture(scope="module")
def mps():
    """The variables that lead a process to an MPS daemon of the tests' own."""
    need("cuda")
    with ExitStack() as stack:
        try:
            settings = stack.enter_context(daemon())
        except NoMpsError as error:
            pytest.skip(str(error))
        yield settings
        assert has_served(settings), "no process reached the daemon"
