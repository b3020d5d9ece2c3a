"""Run a job in processes that are killed at random moments."""

import multiprocessing
import os
import random
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

KILLS = 20
_STARTS = multiprocessing.get_context("forkserver")  # so that each start does not import torch again
_STARTS.set_forkserver_preload(["torch._dynamo", "timm", "kornia", "scipy.stats", "dino_trainer.launch"])


def _files(folder):
    found = {}
    for path in (Path(parent, name) for parent, _, names in os.walk(folder) for name in names):
        with suppress(FileNotFoundError):
            found[path.name, path.parent] = path.stat().st_size
    return found


def host_progress(folder, last):
    """The number in the name of a host's last checkpoint plus one, or None once it is `last`."""
    if not (pointer := folder / "last_checkpoint").exists():
        return 0
    name = Path(
        pointer.read_text() or max(folder.glob("*.pth"), key=os.path.getmtime)
    ).name  # it is being written
    return None if name == last else int(re.search(r"\d+", name)[0]) + 1


def under_kills(job, arguments, folder, progress, check, saving=".draft-", pause=0.05):
    """Start `job(*arguments)`, which writes to `folder`, again and again until it has been killed 20 times.

    Every second kill comes as soon as a file with `saving` in its name is being written. `progress()` must
    never fall. Whenever the job gets to its end, `check()` is called and `folder` is emptied.
    """
    draws, kills, reached = random.Random(0), 0, 0
    while True:
        process = _STARTS.Process(target=job, args=arguments)
        process.start()
        while kills < KILLS and process.is_alive() and progress() == reached:
            time.sleep(0.002)
        before = _files(folder)
        while kills % 2 and process.is_alive():
            if any(saving in path[0] and size != before.get(path) for path, size in _files(folder).items()):
                break
        process.join(None if kills == KILLS else 0 if kills % 2 else draws.uniform(0, pause))
        process.kill()
        process.join()
        assert process.exitcode in (0, -9)
        if process.exitcode and progress() is not None:
            assert progress() > reached
            kills, reached = kills + 1, progress()
            continue
        check()
        if kills == KILLS:
            return
        shutil.rmtree(folder)
        reached = 0
