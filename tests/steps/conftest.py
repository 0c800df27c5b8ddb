import pytest

from tests.support.nodes import Node


@pytest.fixture(params=["v1", "v2", "hybrid"])
def any_node(request, tmp_path):
    return Node(tmp_path / "root", cgroup=request.param)
