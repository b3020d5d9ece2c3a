import os
from pathlib import Path

import pytest
import torch

# Triton reads this when a kernel is defined, so it comes before any import of one.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("SHAPEFIRST_DATA"):
        pytest.skip("SHAPEFIRST_DATA does not name the folder of real images")
    return Path(os.environ["SHAPEFIRST_DATA"]).resolve()
