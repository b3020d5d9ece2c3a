"""The peers and hosts that are on no package index: checkouts, each named by an environment variable."""

import os
import sys
from pathlib import Path
from types import ModuleType


def checkout(variable: str) -> Path | None:
    """The folder that `variable` names, which becomes importable, or None if it is not set."""
    if not os.environ.get(variable):
        return None
    root = Path(os.environ[variable]).resolve()
    if str(root) not in sys.path:
        sys.path.append(str(root))
    # With nothing compiled, detrex's attention takes its PyTorch path, which is all that a CPU has.
    sys.modules.setdefault("detrex._C", ModuleType("detrex._C"))
    return root
