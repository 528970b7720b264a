import pytest

from tests.cluster.network import require_sandbox, two_nodes


@pytest.fixture(scope="package")
def network():
    require_sandbox("ip", "nsenter")
    with two_nodes() as made:
        yield made
