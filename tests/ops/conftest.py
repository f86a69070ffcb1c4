import pytest

pytest.register_assert_rewrite("operator_processes", "operators_rig", "tables")


def pytest_generate_tests(metafunc):
    if "rig" in metafunc.fixturenames:
        from operators_rig import SHAPES

        shapes = getattr(metafunc.module, "ONLY_SHAPES", [*SHAPES, "cuda-ipc"])
        metafunc.parametrize("rig", shapes, indirect=True, scope="module")


@pytest.fixture(scope="module")
def rig(request):
    from operator_processes import SHAPES, ProcessRig
    from operators_rig import Rig

    shape = request.param
    if shape in SHAPES:
        pytest.importorskip("cloudpickle")
        rig = ProcessRig(shape, request.getfixturevalue("mps") if "cuda" in shape else {})
    else:
        rig = Rig(shape)
    yield rig
    rig.close()


@pytest.fixture
def device(request):
    from operators_rig import why_no_gpu

    if request.param != "cpu" and why_no_gpu():
        pytest.skip(why_no_gpu())
    return request.param
