import pytest
from promises.catalog import build, expected_failure


@pytest.fixture
def model(request):
    if reason := expected_failure(request.param, request.node.originalname):
        pytest.xfail(reason)
    return build(request.param)
