import pytest

pytest.register_assert_rewrite("harness")

from harness import Cistern, write_job  # noqa: E402


@pytest.fixture
def cistern(tmp_path):
    with Cistern(tmp_path) as commands:
        yield commands


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    """A job of 4,000 training and 1,000 evaluation rows, in 125 steps. Tests only read it."""
    return write_job(tmp_path_factory.mktemp("job"))
