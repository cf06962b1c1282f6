import pytest

from densekit.datamodules.recognise import recognise


@pytest.fixture
def root(tmp_path):
    return tmp_path / "données du magasin"


@pytest.fixture
def load(root):
    """Makes the DataModule that recognises `root`."""
    return lambda **options: recognise(root)(root=str(root), **{"num_workers": 0} | options)
