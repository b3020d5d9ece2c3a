"""Depth completion at 640×480, against the checkout of Robbyant/lingbot-depth in LINGBOT_DEPTH_ROOT."""

from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torchvision.transforms.functional import to_tensor

from benchmarks.checkouts import checkout
from benchmarks.harness import Row, compare, left_out
from depth_mdm.completer import Completer


def official_model(
    path: Path, backbone: str, layers: int | list[int], stack: dict[str, Any], **options: Any
) -> Any:
    """The release's model with random weights, which it also writes to `path`.

    `stack` changes its decoders' arguments, and `options` its own.
    """
    checkout("LINGBOT_DEPTH_ROOT")
    widths = [1024 if "vitl" in backbone else 384, 256, 128, 64, 32]
    shared = {"dim_res_blocks": widths, "resamplers": ["conv_transpose"] * 3 + ["bilinear"]}
    shared = shared | {"res_block_in_norm": "none", "res_block_hidden_norm": "none"} | stack
    head = shared | {"dim_in": widths, "dim_out": [None] * 4 + [1], "num_res_blocks": [0, 1, 1, 1, 0]}
    modes = {"depth_emb_mode": "conv_1c", "img_depth_fuse_mode": "cat_token"}
    config = {
        "encoder": {"backbone": backbone, "intermediate_layers": layers, "dim_out": widths[0], **modes},
        "neck": shared
        | {"dim_in": [widths[0] + 2, 2, 2, 2, 2], "dim_out": None, "num_res_blocks": [0, 2, 2, 2, 0]},
        "depth_head": head,
        "mask_head": head,
    } | options
    torch.manual_seed(0)
    model = import_module("mdm.model.v2").MDMModel(**config).eval().requires_grad_(False)
    for parameter in (some for some in model.parameters() if some.ndim == 1):
        parameter += 0.02 * torch.randn_like(parameter)  # off the zeros and ones, which would hide a mix-up
    model.depth_head.output_blocks[4].bias += 1
    torch.save({"model_config": config, "model": model.state_dict()}, path)
    # Without xformers its blocks refuse the list of frames that hiding gives, so they take them in turn.
    for block in model.encoder.backbone.blocks:
        block.forward = partial(lambda one, frames: [one(frame) for frame in frames], block.forward)
    return model


def official_depth(
    model: Any, image: np.ndarray, metres: np.ndarray, *, half: bool
) -> dict[str, torch.Tensor]:
    """Its `depth` and `mask` (H, W) on the CPU, for uint8 RGB (H, W, 3) and float `metres` (H, W)."""
    found = model.infer(to_tensor(image), torch.tensor(metres), apply_mask=False, use_fp16=half)
    return {name: value.cpu() for name, value in found.items()}


def depth_rows(device: str, backbone: str = "dinov2_vits14", tokens: int = 1200) -> list[Row]:
    """In float32 and in bf16, beside the release as it comes and with its switch for fused attention."""
    if not checkout("LINGBOT_DEPTH_ROOT"):
        return [left_out("depth completion", device, "LINGBOT_DEPTH_ROOT")]
    random, rows = np.random.default_rng(0), []
    image, metres = (
        random.integers(256, size=(480, 640, 3), dtype=np.uint8),
        random.uniform(0.5, 6, (480, 640)).astype(np.float32),
    )
    metres[100:300, 200:450] = 0
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.pt")
        plain, fused = (
            official_model(path, backbone, 1, {}, num_tokens_range=[tokens] * 2).to(device) for _ in range(2)
        )
        fused.enable_pytorch_native_sdpa()
        exact = official_depth(fused, image, metres, half=False)["depth"].numpy()
        for half in (False, True):
            ours = partial(Completer(path, half=half, device=device), image, metres)
            calls: dict[str, Any] = {"ours": ours}
            for name, model in (("LingBot-Depth", plain), ("LingBot-Depth, fused attention", fused)):
                calls[name] = partial(official_depth, model, image, metres, half=half)
            np.testing.assert_allclose(ours().metres, exact, rtol=2e-2 if half else 1e-4)
            title = f"depth completion, {backbone}, {tokens} tokens, {'bf16' if half else 'float32'}"
            error = {"largest_relative_error": float(abs(ours().metres / exact - 1).max())}
            rows.append(compare(title, device, calls, 3) | error)
    return rows
