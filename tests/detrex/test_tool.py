"""detectron2's own tool, unedited, with torch's safe loading left on."""

import sysconfig
from pathlib import Path

from tests.detrex.tools import train_resume_and_evaluate


def test_train_resume_and_evaluate_on_real_images(small_coco, tmp_path):
    tool = Path(sysconfig.get_path("purelib"), "tools", "lazyconfig_train_net.py")
    train_resume_and_evaluate([tool], small_coco, tmp_path)
