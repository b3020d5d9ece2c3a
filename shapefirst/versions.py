"""The oldest libraries that each part runs on.

They are checked here and not in the package's requirements, where pip would meet them by replacing the
libraries that a host was built against.
"""

import re
from collections.abc import Mapping
from importlib.metadata import distributions
from itertools import islice

from shapefirst.errors import InputError

DETECTION = {"torch": "2.1", "torchvision": "0.16", "pillow": "9.4", "scipy": "1.10", "timm": "0.9"}
PRETRAINING = {**DETECTION, "torch": "2.7", "timm": "1.0.32", "omegaconf": "2.1", "pyarrow": "14"}


def _numbers(text: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", text)[:3]]


def require(least: Mapping[str, str]) -> None:
    """Refuse to go on if a library is older than `least` says."""
    installed = {name: found.version for name in least for found in islice(distributions(name=name), 1)}
    if old := [name for name in installed if _numbers(installed[name]) < _numbers(least[name])]:
        found = ", ".join(f"{name} {installed[name]}" for name in old)
        wanted = " ".join(f"'{name}>={least[name]}'" for name in old)
        raise InputError(f"this part of shapefirst does not run on {found}: pip install {wanted}")
