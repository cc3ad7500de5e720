import shutil

import pytest

from tests.mypy_plugin import harness


@pytest.fixture(scope="session")
def warm_project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("warm")
    harness.configure(folder)
    assert harness.run(folder, "-c", "import typednn") == []
    return folder


@pytest.fixture
def project(warm_project, tmp_path):
    """A folder with the plugin on, and NumPy and typednn already in mypy's cache."""
    return shutil.copytree(warm_project, tmp_path / "project")
