"""AdamW with DINOv2's parameter groups."""

from omegaconf import DictConfig
from torch import nn
from torch.optim import AdamW

from dino_trainer.schedules import Schedule


def build_optimizer(student: nn.ModuleDict, optim: DictConfig) -> AdamW:
    """Group the student's parameters by name.

    Rates fall by `layerwise_decay` for each backbone block from the output down. Biases, norms and layer
    scales have no weight decay, and whatever is named `last_layer` has its own rate.
    """
    blocks = len(student.get_submodule("backbone.blocks"))  # type: ignore[arg-type]
    groups: dict[tuple[float, bool, bool], list[nn.Parameter]] = {}
    for name, parameter in student.named_parameters():
        scale = optim.layerwise_decay ** _layers_above(name, blocks)
        scale *= optim.patch_embed_lr_mult if "patch_embed" in name else 1
        scale *= optim.backbone_lr_mult if name.startswith("backbone.") else 1
        decays = not (name.endswith("bias") or "norm" in name or "gamma" in name)
        groups.setdefault((scale, decays, "last_layer" in name), []).append(parameter)
    return AdamW(
        [
            {"params": parameters, "lr_scale": scale, "decays": decays, "is_last_layer": last}
            for (scale, decays, last), parameters in groups.items()
        ],
        betas=(optim.adamw_beta1, optim.adamw_beta2),
        fused=True,
    )


def _layers_above(name: str, blocks: int) -> int:
    if name.startswith("backbone.blocks."):
        return blocks - int(name.split(".")[2])
    embeds = name.startswith("backbone.") and (
        "patch_embed" in name or name.endswith(("_token", "pos_embed"))
    )
    return blocks + 1 if embeds else 0


def apply_schedule(optimizer: AdamW, schedule: Schedule) -> None:
    """Set each group's rate and weight decay for one step."""
    for group in optimizer.param_groups:
        group["lr"] = group["lr_scale"] * (schedule.last_layer_lr if group["is_last_layer"] else schedule.lr)
        group["weight_decay"] = schedule.wd if group["decays"] else 0.0
