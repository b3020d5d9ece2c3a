"""`training_metrics.json`: one JSON object a line."""

import json
import logging
from collections import defaultdict, deque
from collections.abc import Mapping
from pathlib import Path
from statistics import median

from shapefirst.files import replacing

logger = logging.getLogger(__name__)
PERIOD, WINDOW = 10, 20  # steps


class MetricLog:
    """Every tenth step, and on the last, write each value's median over the last twenty."""

    def __init__(self, path: Path, start: int, total: int) -> None:
        self.path, self.total = path, total
        self.windows: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=WINDOW))
        # Lines from `start` on belong to steps that are about to run again, and the last may be torn.
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        with replacing(path) as draft:
            draft.write_text("".join(f"{line}\n" for line in lines if json.loads(line)["iteration"] < start))

    def add(self, step: int, values: Mapping[str, float]) -> None:
        """Take in one step's values."""
        for name, value in values.items():
            self.windows[name].append(value)
        if step % PERIOD == 0 or step == self.total - 1:
            medians = {name: median(window) for name, window in self.windows.items()}
            with self.path.open("a") as file:
                print(json.dumps({"iteration": step, **medians}), file=file)
            logger.info(
                "[%d/%d] %s", step, self.total, "  ".join(f"{k}: {v:.4g}" for k, v in medians.items())
            )
