import pytest
import torch

from tests.training.test_layouts import job_in, reference  # noqa: F401 (fixtures)


@pytest.fixture(scope="session", autouse=True)
def _needs_a_gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
