import os
from pathlib import Path

import pytest
from hypothesis import settings

from vprim.platform import environment

environment.apply_defaults()
os.environ["HF_HUB_OFFLINE"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_home(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("VPRIM_HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture(scope="session")
def shared_data():
    """Public data sets, which are not part of the project."""
    folder = Path(os.environ.get("VPRIM_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data")
    if not folder.is_dir():
        pytest.skip("needs the public data sets; set VPRIM_TEST_DATA")
    return folder
