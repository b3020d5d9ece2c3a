"""Everything that this process changes so that a DINOv2 checkout runs on a current torch, or on a CPU.

No file of the checkout is touched. Its FSDP wrapping uses private parts of torch that are gone, so the ranks
are replicas; and PyTorch's fused attention stands in for xformers.
"""

import os
import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, distributed, nn

from dino_trainer.data.skipping import SkippedFiles, first_readable
from dino_trainer.data.sources import open_source, read
from shapefirst.ema import ema_update
from shapefirst.errors import InputError
from shapefirst.runtime import default_device, mean_over_ranks, rank, world_size

# What this module and the meta-architecture rely on, by file.
_SEAMS = {
    "train/train.py": "SSLMetaArch(cfg) model.forward_backward(data, FSDPCheckpointer( .clip_grad_norm_( "
    "apply_optim_scheduler( do_test( MetricLogger( dtype=inputs_dtype",
    "train/ssl_meta_arch.py": '"collated_masks" "mask_indices_list" "n_masked_patches" "upperbound" '
    '"masks_weight" self.teacher.backbone( [global_crops, self.backprop_loss( .from_tensor_list( '
    "prepare_for_distributed_training fsdp_synchronize_streams update_teacher",
    "layers/block.py": "NestedTensorBlock(Block) XFORMERS_DISABLED",
    "data/loaders.py": "_parse_dataset_str(",
    "utils/config.py": "distributed.enable(",
    "eval/knn.py": "--gather-on-cpu",
}


def open_checkout(root: Path, tool: str) -> Any:
    """Check `root`, adapt it, and return its module `dinov2.<tool>`. The ranks must have been joined."""
    for name, seams in _SEAMS.items():
        if not (file := root / "dinov2" / name).is_file():
            raise InputError(f"{root} is no checkout of facebookresearch/dinov2: it has no dinov2/{name}")
        source = file.read_text(encoding="utf-8")
        if missing := [seam for seam in seams.split() if seam not in source]:
            raise InputError(
                f"this launcher does not fit {root}: dinov2/{name} lacks {missing[0]}. It fits commit b8931f7"
            )
    sys.path.insert(0, str(root))
    os.environ["XFORMERS_DISABLED"] = "1"
    fmha = SimpleNamespace(BlockDiagonalMask=SimpleNamespace(from_tensor_list=_joined))
    sys.modules.update(dict.fromkeys(["xformers", "xformers.ops"], SimpleNamespace(fmha=fmha)))  # type: ignore[arg-type]
    try:
        module = import_module(f"dinov2.{tool}")
    except ImportError as error:
        raise InputError(f"DINOv2 needs {error.name}: pip install 'shapefirst[dinov2]'") from error
    finally:
        del sys.modules["xformers"], sys.modules["xformers.ops"]

    block, loaders, ranks, logs = (
        import_module(f"dinov2.{name}")
        for name in ("layers.block", "data.loaders", "distributed", "logging.helpers")
    )
    one = block.Block.forward
    block.NestedTensorBlock.forward = lambda self, x: (
        [one(self, item) for item in x] if isinstance(x, list) else one(self, x)
    )
    parse = loaders._parse_dataset_str
    vars(loaders)["_parse_dataset_str"] = lambda text: (
        parse(text) if text.startswith("ImageNet") and ":" in text else (partial(_Images, text), {})
    )
    vars(ranks)["enable"] = _nothing
    if not distributed.is_initialized():
        distributed.init_process_group(store=distributed.HashStore(), rank=0, world_size=1)
    if default_device().type == "cpu":
        for owner in (Tensor, nn.Module):
            setattr(owner, "cuda", lambda self, *_, **__: self)  # noqa: B010
        vars(torch.cuda).update(synchronize=_nothing, current_device=lambda: "cpu")
        logs.SmoothedValue.synchronize_between_processes = _nothing
    return module


def adapt_training(train: Any) -> None:
    """Change the parts that the checkout's `dinov2.train.train` calls."""
    from fvcore.common.checkpoint import Checkpointer

    collate, schedule = train.collate_data_and_cast, train.apply_optim_scheduler
    # Level lines need more digits than fp16 has, and safe loading refuses NumPy's rates in an optimiser.
    train.collate_data_and_cast = lambda *samples, **options: collate(
        *samples, **options | {"dtype": torch.float32}
    )
    train.apply_optim_scheduler = lambda optimizer, *values: schedule(optimizer, *map(float, values))
    train.FSDPCheckpointer = lambda *where, **parts: Checkpointer(
        *where, **parts | {"save_to_disk": rank() == 0}
    )


class Replicated(nn.Module):
    """Goes before the checkout's `SSLMetaArch` among a class's bases, in place of its FSDP and fp16."""

    student: nn.ModuleDict
    teacher: nn.ModuleDict

    def to(self, *_: Any, **__: Any) -> Any:
        return super().to(default_device())

    def prepare_for_distributed_training(self) -> None:
        self.fp16_scaler = None
        for tensor in self.student.state_dict().values() if world_size() > 1 else ():
            distributed.broadcast(tensor, 0)
        self.teacher.load_state_dict(self.student.state_dict())
        for part in self.student.values():
            vars(part)["clip_grad_norm_"] = partial(nn.utils.clip_grad_norm_, list(part.parameters()))

    def fsdp_synchronize_streams(self) -> None:
        """The checkout calls this after the backward pass."""
        for part in self.student.values() if world_size() > 1 else ():
            gradients = [parameter.grad for parameter in part.parameters() if parameter.grad is not None]
            means = mean_over_ranks(nn.utils.parameters_to_vector(gradients))
            for gradient, mean in zip(
                gradients, means.split([some.numel() for some in gradients]), strict=True
            ):
                gradient.copy_(mean.view_as(gradient))

    def update_teacher(self, momentum: float) -> None:
        ema_update(self.teacher, self.student, float(momentum))


class _Images(torch.utils.data.Dataset[Any]):
    """A folder of images or of shards as one of DINOv2's datasets. Classes are the sorted first folders."""

    def __init__(self, description: str, transform: Any, target_transform: Any) -> None:
        self.source, self.transform, self.target_transform = (
            open_source(description),
            transform,
            target_transform,
        )
        self.skipped = SkippedFiles(len(self.source))
        self.classes = [] if target_transform else sorted({self._class(index) for index in range(len(self))})

    def _class(self, index: int) -> str:
        return self.source.name(index).split("/")[0]

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        if not self.target_transform:  # only training has one
            return self.transform(read(self.source, index)), self.classes.index(self._class(index))
        faults: list[str] = []
        image = first_readable(partial(read, self.source), index, len(self), faults)
        self.skipped.add(faults, 1)
        return self.transform(image), self.target_transform(None)


def _joined(tensors: list[Tensor]) -> tuple[SimpleNamespace, Tensor]:
    """Token sequences (1, n, D) end to end, and what splits a result again."""
    lengths = [tensor.shape[1] for tensor in tensors]
    return SimpleNamespace(split=lambda joined: list(joined.split(lengths, 1))), torch.cat(tensors, 1)


def _nothing(*_: Any, **__: Any) -> None:
    pass
