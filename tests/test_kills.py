"""Each long job is killed 20 times, and must end with what an uninterrupted run gives."""

import re
import resource
from contextlib import contextmanager

import pytest
import torch

from benchmarks.stand_ins import write_photos
from demo.depth import write_frames
from dino_trainer.checkpoints import Checkpoint, last_checkpoint
from dino_trainer.data.sources import open_source
from dino_trainer.loop import train
from shapefirst.journal import NAME, read_journal
from tests.conftest import one_square
from tests.dino.conftest import TINY, configure, overrides  # noqa: F401
from tests.helpers import command, contents, refused
from tests.kills import under_kills
from vclr.data.proposals import write_proposals


def propose(images, out):
    write_proposals(images, out / "proposals.json", lambda: one_square, {})


def journalled(out, journal, last):
    return lambda: (
        None
        if (out / last).exists() and not (out / journal).exists()
        else len(read_journal(out / journal)[1])
    )


@pytest.mark.parametrize("job", ["views", "propose", "pack", "simulate"])
def test_preparation(job, tmp_path):
    source, whole, out = tmp_path / "source", tmp_path / "whole", tmp_path / "out"
    if job == "simulate":
        write_frames(source, 30, size=48, seed=0)
    else:
        write_photos(source, 60 if job == "views" else 300, (48, 40))
    work, arguments, progress = {
        "views": (
            command,
            ("vclr", "views", source, "--kind", "edge", "--out"),
            lambda: count if (count := len(list(out.glob("[0-9]*.png")))) < 60 else None,
        ),
        "propose": (propose, (source,), journalled(out, "proposals.json.partial", "proposals.json")),
        "pack": (
            command,
            ("dino-trainer", "pack", source, "--overwrite", "--shard-megabytes", 0.002, "--out"),
            journalled(out, NAME, "shards.json"),
        ),
        "simulate": (
            command,
            ("depth-mdm", "simulate", source, "--out"),
            journalled(out, NAME, "index.json"),
        ),
    }[job]
    work(*arguments, whole)
    read = shards if job == "pack" else contents

    def check():
        assert read(out) == read(whole)

    under_kills(
        work, (*arguments, out), out, progress, check, "partial" if job == "propose" else ".draft-", 0.01
    )


def shards(folder):
    source = open_source(str(folder))
    return [(source.name(index), source.content(index)) for index in range(len(source))]


def tensors(folder):
    checkpoint = Checkpoint(last_checkpoint(folder))
    return checkpoint.read(checkpoint.shapes)


@pytest.mark.parametrize("fsdp", [False, True])
def test_pretraining(overrides, tmp_path, fsdp):  # noqa: F811
    small = ["boundary.head_dim=8", "boundary.corners=shi_tomasi", "student.drop_path_rate=0.3"]
    options = [*overrides, *small, "optim.epochs=14", "checkpointing.period=1", f"train.fsdp={fsdp}"]
    arguments, out = (
        ("dino-trainer", "train", "--config-file", TINY, *options, "--output-dir"),
        tmp_path / "out",
    )
    command(*arguments, tmp_path / "whole")

    def progress():
        steps = int(re.search(r"\d+", last.name)[0]) + 1 if (last := last_checkpoint(out)) else 0
        return steps if steps < 28 else None

    def check():
        torch.testing.assert_close(tensors(out), tensors(tmp_path / "whole"), rtol=0, atol=0)
        assert not list(out.rglob(".draft-*"))

    under_kills(command, (*arguments, out), out, progress, check, ".distcp" if fsdp else "-model_", 0.1)


@contextmanager
def full_disk(room):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def refused_on_a_full_disk(room, *arguments):
    with full_disk(room):
        refused("cannot write", *arguments)


@pytest.mark.parametrize(
    "more", ["train.fsdp=false", "train.fsdp=true", "evaluation.eval_period_iterations=1"]
)
def test_a_full_disk_leaves_the_last_checkpoint(overrides, configure, tmp_path, more):  # noqa: F811
    train(*configure("optim.epochs=1", more))
    before = tensors(tmp_path / "out")
    refused_on_a_full_disk(500_000, "dino-trainer", "train", "--config-file", TINY, *overrides, more)
    torch.testing.assert_close(tensors(tmp_path / "out"), before, rtol=0, atol=0)
    train(*configure(more))
    assert Checkpoint(last_checkpoint(tmp_path / "out")).step == 5


def test_a_full_disk_leaves_earlier_shards_and_exports(configure, tmp_path):  # noqa: F811
    write_photos(tmp_path / "large", 12, (640, 480))
    train(*configure("optim.epochs=1"))
    for name, first, second in (("pack", "images", "large"), ("export", "out", "out")):
        out = tmp_path / name
        command("dino-trainer", name, tmp_path / first, "--out", out)
        before = contents(out)
        refused_on_a_full_disk(200_000, "dino-trainer", name, tmp_path / second, "--out", out, "--overwrite")
        assert contents(out) == before
