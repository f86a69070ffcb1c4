import io
import subprocess
import tarfile

import pytest
from support import ROOT

# Every release that has today's major version, with its commit.
RELEASES = {"1.0.0": "9c7f07e"}


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    """A folder with the files of a release, from this checkout's history."""
    commit = RELEASES[request.param]
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit], capture_output=True)
    if archive.returncode != 0:
        pytest.skip(f"this copy lacks the history up to {commit}, which is {request.param}")
    folder = tmp_path_factory.mktemp(request.param)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder)
    return folder
