"""Benchmarks and the GPU check. They run from a checkout, whether or not the project is installed."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent / "plugins"))
