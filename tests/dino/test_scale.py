"""Sharding, recomputation and compilation change no result."""

import os
import pickle

import pytest
import torch

from dino_trainer.checkpoints import Checkpoint
from dino_trainer.config import load_config
from dino_trainer.loop import Trainer, train
from dino_trainer.pretrained import read_pretrained
from dino_trainer.sharded import unsharded
from shapefirst.errors import InputError
from tests.dino.conftest import TINY
from tests.helpers import spawn, train_on_two_ranks

# Without what draws random numbers, and KoLeo, which looks at one rank's batch alone.
CERTAIN = "student.drop_path_rate=0", "student.rope_rescale_coords=1", "dino.koleo_loss_weight=0"


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr("dino_trainer.loop.default_device", lambda: torch.device("cpu"))


def gradients_and_state(trainer, batches, share):
    """After two steps on images `share` of each batch of four."""
    for step, batch in enumerate(batches, 2):
        mine = {name: crops.unflatten(0, (-1, 4))[:, share].flatten(0, 1) for name, crops in batch.items()}
        values = trainer.step(step, mine)
    student = trainer.model.student.named_parameters()
    state = {name: unsharded(tensor) for name, tensor in trainer.model.saved().items()}
    return values, {name: unsharded(parameter.grad) for name, parameter in student}, state


def one_of_two_ranks(rank, overrides, batches, expected):
    torch.rand_like = lambda field: torch.full_like(field, 0.3)
    for more in (["train.fsdp=true"], []):
        trainer = Trainer(*load_config(TINY, [*overrides, *more]))
        assert hasattr(trainer.model.teacher["backbone"].cls_token, "to_local") == bool(more)
        values, gradients, state = gradients_and_state(trainer, batches, slice(2 * rank, 2 * rank + 2))
        assert values == pytest.approx(expected[0], rel=1e-4)
        torch.testing.assert_close(gradients, expected[1], rtol=1e-3, atol=1e-4)
        torch.testing.assert_close(state, expected[2], rtol=0, atol=1e-4)


@pytest.mark.parametrize(("centering", "blank"), [("centering", True), ("sinkhorn_knopp", False)])
def test_two_ranks_match_one_process(overrides, tmp_path, monkeypatch, centering, blank):
    monkeypatch.setattr(torch, "rand_like", lambda field: torch.full_like(field, 0.3))  # the random labels
    overrides = [
        *overrides,
        *CERTAIN,
        f"train.centering={centering}",
        "gram.use_loss=true",
        "optim.base_lr=0.002",
    ]
    alone = Trainer(*load_config(TINY, [*overrides, "train.batch_size_per_gpu=4"]))
    batches = [alone.model.batches()[step] for step in range(2)]
    for batch in batches if blank else ():  # the second rank gets no boundary token, and no masked one
        batch["global_crops"].unflatten(0, (2, 4))[:, 2:] = 128
        batch["masks"].unflatten(0, (2, 4))[:, 2:] = False
    expected = gradients_and_state(alone, batches, slice(4))
    assert expected[0]["boundary_loss"] > 0 and expected[0]["skipped_image_share"] >= 0.5 * blank
    spawn(one_of_two_ranks, tmp_path, overrides, batches, expected)


def test_shards_resume_on_one_rank_and_one_file_resumes_sharded(overrides, configure, tmp_path):
    out, sharded = (
        tmp_path / "out",
        ("train.fsdp=true", "train.precision=bf16", "train.activation_checkpointing=true"),
    )
    train_on_two_ranks(
        TINY, *overrides, *sharded, "boundary.min_segments=9999", "checkpointing.max_to_keep=2"
    )
    assert sorted(path.name for path in (out / "ckpt").iterdir()) == ["3", "5"]
    assert len(list((out / "ckpt/5").glob("*.distcp"))) == 2
    resumed, exported = (
        Trainer(*configure(), Checkpoint(out / "ckpt/5")),
        read_pretrained(str(out / "eval/training_5")),
    )
    torch.testing.assert_close(resumed.model.exported(), exported.tensors, rtol=0, atol=0)
    torch.testing.assert_close(read_pretrained(str(out)).tensors, exported.tensors, rtol=0, atol=0)
    assert all(state["step"] == 6 for state in resumed.optimizer.state.values())
    assert resumed.optimizer.state[resumed.model.student["backbone"].cls_token]["exp_avg_sq"].all()

    train(*configure("optim.epochs=4"))
    train_on_two_ranks(TINY, *overrides, *sharded, "optim.epochs=5", "optim.base_lr=0", "optim.min_lr=0")
    names = [name for name in Checkpoint(out / "ckpt/9").shapes if name.startswith("model.student.")]
    before, after = (Checkpoint(out / name) for name in ("model_0000007.rank_0.pth", "ckpt/9"))
    torch.testing.assert_close(after.read(names), before.read(names), rtol=0, atol=0)
    assert after.read(["optimizer.0.step"]) == {"optimizer.0.step": 10}


def test_a_sharded_checkpoint_cannot_run_code(configure, tmp_path):
    train(*configure("optim.epochs=1", "train.fsdp=true"))

    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "out/ckpt/1/.metadata").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(InputError, match=r"it names \w+\.mkdir"):
        train(*configure("train.fsdp=true"))
    assert not (tmp_path / "ran").exists()


def test_recomputed_and_compiled_blocks_give_the_same_step(configure, monkeypatch):
    graphs, compile_ = [], torch.compile

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(
        torch,
        "compile",
        lambda function, **options: compile_(function, backend=backend, fullgraph=True, **options),
    )
    results = []
    for more in ([], ["train.activation_checkpointing=true", "train.compile=true"]):
        trainer, calls = Trainer(*configure("student.depth=3", *more)), []
        trainer.model.student["backbone"].blocks[0].register_forward_pre_hook(
            lambda *_, calls=calls: calls.append(1)
        )
        values = trainer.step(1, trainer.model.batches()[1])
        results.append((values, [parameter.grad for parameter in trainer.model.student.parameters()]))
        assert len(calls) == (4 if more else 2)
    torch.testing.assert_close(*results)
    assert len(graphs) == 3  # the teacher, and the student on each crop size: all blocks share them
