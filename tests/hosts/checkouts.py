"""detrex's and the authors' code, importable on a CPU with nothing compiled."""

import os
import sys
from pathlib import Path
from types import ModuleType

import pytest


def root_of(variable):
    if not os.environ.get(variable):
        pytest.fail(f"{variable} must name a checkout")
    return Path(os.environ[variable]).resolve()


def use_checkouts(*roots):
    """Import `detrex` from DETREX_ROOT. Its attention then takes its PyTorch path, which is all a CPU has."""
    sys.modules.setdefault("detrex._C", ModuleType("detrex._C"))
    sys.path.extend(str(root) for root in (root_of("DETREX_ROOT"), *roots) if str(root) not in sys.path)
