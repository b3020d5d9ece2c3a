"""Train, resume and evaluate through a host's own tool."""

import json
import re

from tests.detrex.conftest import CONFIGS
from tests.helpers import assert_segment_agrees, run


def recalls(log):
    names, values = re.search(r"Task: novel\n.*copypaste: (.*)\n.*copypaste: (.*)\n", log).groups()
    return dict(zip(names.split(","), values.split(","), strict=True))


def train_resume_and_evaluate(command, small_coco, folder, **variables):
    work = folder / "work"

    def tool(*arguments):
        options = [f"train.output_dir={work}", "train.log_period=1", "train.device=cpu"]
        options += [f"dataloader.train.dataset.views=[{small_coco['VCLR_PREPARED'] / 'edge'}]"]
        recipe = CONFIGS / "vclr_dino_r18_small.py"
        return run(
            "python", *command, "--config-file", recipe, *arguments, *options, **small_coco, **variables
        )

    assert float(re.findall(r" loss_obj: ([\d.]+)", tool("train.max_iter=2"))[-1]) > 0
    resumed = tool("--resume", "train.max_iter=4")
    assert "Starting training from iteration 2" in resumed
    steps = [
        line
        for line in map(json.loads, (work / "metrics.json").read_text().splitlines())
        if "loss_gt" in line
    ]
    assert [line["iteration"] for line in steps] == [0, 1, 2, 3] and "pairs_kept" in steps[-1]
    assert recalls(tool("--eval-only", f"train.init_checkpoint={work / 'model_final.pth'}")) == recalls(
        resumed
    )
    assert float(recalls(resumed)["bbox/AR@100"]) > 0 and "segm/AR@100" in recalls(resumed)
    assert_segment_agrees(work / "model_final.pth", small_coco["COCO_ROOT"], recalls(resumed), folder, 1e-4)
