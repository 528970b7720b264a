"""What a node says when only the command has the keys to S3."""

import pytest

from novadist.runtime.preflight import _aws_names, _probe_node
from novadist.storage.s3 import S3Path
from tests.storage.conftest import CREDENTIALS, _faulty_server, faulty  # noqa: F401 (fixtures)
from tests.storage.faulty_s3 import Fault


@pytest.mark.parametrize("lacking", ["AWS_ENDPOINT_URL", "AWS_SECRET_ACCESS_KEY"])
def test_a_node_that_cannot_use_the_cache_on_s3_names_what_it_lacks(faulty, tmp_path, monkeypatch, lacking):  # noqa: F811
    (marker := tmp_path / "marker").touch()
    needs = (marker, {}, set(), set(), {S3Path("test/features")}, _aws_names())
    assert _probe_node(*needs) is None
    faulty.faults.append(Fault("head|list", "403", times=99))
    monkeypatch.delenv(lacking)
    if lacking == "AWS_ENDPOINT_URL":
        monkeypatch.setattr("novadist.storage.s3._client", lambda *_: pytest.fail("it would have asked Amazon"))
    assert f"lacks {lacking}, which the command has" in _probe_node(*needs)
    assert CREDENTIALS["secretKey"] not in repr(needs)
