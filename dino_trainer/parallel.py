"""How a model runs: compiled, with activations recomputed, and replicated or sharded over the ranks."""

import torch
from omegaconf import DictConfig
from torch import nn
from torch.distributed import init_device_mesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from torch.nn.parallel import DistributedDataParallel

from dino_trainer.backbone import Backbone
from dino_trainer.meta_arch import MetaArch
from shapefirst.layers import use_fast_linears
from shapefirst.runtime import world_size


def uses_bf16(train: DictConfig, device: torch.device) -> bool:
    """Whether the config's `train` section asks for bf16 on `device`."""
    return train.precision == "bf16" or (train.precision == "auto" and device.type == "cuda")


def prepare(model: MetaArch, train: DictConfig, device: torch.device) -> nn.Module:
    """Move `model` to `device` and arrange it as the config's `train` section says. Returns what to call.

    No tensor changes its name, so a checkpoint of one arrangement opens in any other.
    """
    if device.type == "cpu" and not uses_bf16(train, device):
        use_fast_linears(model)
    for backbone in (module for module in model.modules() if isinstance(module, Backbone)):
        backbone.set_grad_checkpointing(train.activation_checkpointing)
        for block in backbone.blocks if train.compile else ():
            # `forward` and not the module, so that FSDP's hooks stay outside the graph.
            block.forward = torch.compile(block.forward, dynamic=False)
    if train.compile:  # each network, crop size and grad mode has its own graph
        torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, 32)
    if train.fsdp and torch.distributed.is_initialized():
        _shard(model, device, torch.bfloat16 if uses_bf16(train, device) else None)
        return model.to(device)
    model.to(device)
    return DistributedDataParallel(model, broadcast_buffers=False) if world_size() > 1 else model


def _shard(model: MetaArch, device: torch.device, dtype: torch.dtype | None) -> None:
    mesh = init_device_mesh(device.type, (world_size(),))
    # Inputs stay as they are: autocast casts what may be cast, and RoPE's angles may not.
    policy = MixedPrecisionPolicy(dtype, torch.float32, cast_forward_inputs=False)
    for network in model.networks():
        for block in network.blocks if isinstance(network, Backbone) else ():
            fully_shard(block, mesh=mesh, mp_policy=policy)
        # Heads run several times in a step, on a number of chunks that may differ between ranks.
        fully_shard(network, mesh=mesh, mp_policy=policy, reshard_after_forward=False)


def reshard(model: MetaArch) -> None:
    """Free what a step gathered, so that each parameter is a rank's own float32 shard again."""
    for network in model.networks():
        if isinstance(network, FSDPModule):
            network.reshard()
