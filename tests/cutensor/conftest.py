import pytest

from adapter.ops._dispatch import forget_plans


@pytest.fixture
def no_cutensor(monkeypatch):
    from adapter._backends.cuda.cutensor import library

    monkeypatch.setattr(library, "is_available", lambda gpu: False)
    forget_plans()
    yield
    forget_plans()


@pytest.fixture(
    params=[
        pytest.param("cpu", marks=pytest.mark.cpu),
        pytest.param("cuTENSOR", marks=pytest.mark.gpu),
        pytest.param("no cuTENSOR", marks=pytest.mark.gpu),
    ]
)
def setting(request):
    """The test runs on the CPU, and on the GPU with and without the library."""
    if request.param == "no cuTENSOR":
        request.getfixturevalue("no_cutensor")
    return request.param
