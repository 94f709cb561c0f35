import os
from pathlib import Path

import pytest

os.environ["UCX_NET_DEVICES"] = "lo"  # MPI ranks stay on loopback


@pytest.fixture(scope="session")
def shared():
    """The folder of public data beside the checkout."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the public data is not in ../shared")
    return folder
