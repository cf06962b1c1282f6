import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real images, labels and candidates, which the repository does not hold."""
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    folder = Path(os.environ.get("DENSEKIT_DATA", default))
    if not folder.is_dir():
        pytest.skip("set DENSEKIT_DATA to run the tests on real data")
    return folder
