import pytest

from tests.end_to_end.projects import sample_repository


@pytest.fixture
def repo(tmp_path):
    return sample_repository(tmp_path / "repo")
