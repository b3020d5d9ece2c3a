"""Dense metric depth from colour and whatever depth there is."""

import math
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.functional import to_tensor

from depth_mdm.attention import ChunkedAttention
from depth_mdm.frames import check_size
from depth_mdm.weights import load_model
from shapefirst.depth import NEAREST, Depth, as_depth
from shapefirst.errors import InputError
from shapefirst.layers import use_fast_linears
from shapefirst.limits import DEPTH_TOKENS
from shapefirst.runtime import default_device


class Completion(NamedTuple):
    """`metres` (H, W) has a value at every pixel. The boolean `valid` is where the model vouches for it."""

    metres: np.ndarray
    valid: np.ndarray


class Completer:
    """A depth model, ready for frames of any size.

    Args:
        weights: a run's folder, its `teacher.safetensors`, or LingBot-Depth by hub id or as its `model.pt`.
        tokens: of each modality, for an image. By default, the model's own number.
        half: whether to compute in bf16. By default only on a GPU.
    """

    def __init__(
        self,
        weights: str | Path,
        *,
        tokens: int | None = None,
        half: bool | None = None,
        device: str | None = None,
    ) -> None:
        if tokens is not None and not 1 <= tokens <= DEPTH_TOKENS:
            raise InputError(f"tokens must lie between 1 and {DEPTH_TOKENS}, not {tokens}")
        self.device = torch.device(device) if device else default_device()
        self.half = self.device.type == "cuda" if half is None else half
        self.model = load_model(str(weights)).requires_grad_(False).to(self.device)
        self.model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.tokens = tokens or self.model.layout.tokens
        if not self.half:
            use_fast_linears(self.model)
        for layer in self.model["backbone"].modules() if self.half else ():
            if isinstance(layer, torch.nn.Linear):  # once, and not on every call as autocast would
                layer.bfloat16()

    @torch.inference_mode()
    def __call__(
        self, image: Image.Image | np.ndarray, depth: Depth | np.ndarray | None = None
    ) -> Completion:
        """Complete one frame.

        Args:
            image: a PIL image, or uint8 RGB (H, W, 3).
            depth: aligned to it. An array (H, W) is float metres or integer millimetres, with 0 or NaN for
                missing; `shapefirst.depth.as_depth` takes other units. With None, colour alone decides.
        """
        image = (Image.fromarray(image) if isinstance(image, np.ndarray) else image).convert("RGB")
        if not isinstance(depth, Depth):
            depth = as_depth(np.zeros(image.size[::-1], np.float32) if depth is None else depth)
        check_size(image, depth, "the image", "the depth")
        aspect = image.width / image.height
        grid = tuple(max(1, round(math.sqrt(area))) for area in (self.tokens / aspect, self.tokens * aspect))
        inputs = (tensor[None].to(self.device) for tensor in (to_tensor(image), *map(torch.tensor, depth)))
        attention = ChunkedAttention() if self.half and self.device.type == "cpu" else nullcontext()
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.half), attention:
            metres, validity = self.model(*inputs, grid)
        valid = metres > NEAREST if validity is None else (validity > 0) & (metres > NEAREST)
        return Completion(metres[0].clamp(min=NEAREST).cpu().numpy(), valid[0].cpu().numpy())
