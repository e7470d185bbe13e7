import pytest


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """An empty current directory, so that messages have short relative names."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
