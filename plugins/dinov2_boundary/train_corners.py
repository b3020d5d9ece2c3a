"""Train the corner detector on rendered scenes: `python -m dinov2_boundary.train_corners --out FILE`.

The defaults made the weights that the package ships.
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms.functional import rgb_to_grayscale

from dinov2_boundary.corner_vit import KIND, CornerViT
from dinov2_boundary.drawings import draw_scene
from shapefirst.cli import Overwrite, progress, run
from shapefirst.files import refuse_existing
from shapefirst.runtime import default_device
from shapefirst.weights import save_weights

SIZE, SPREAD = 96, 0.9  # pixels: of a scene, and the deviation of a corner's label


def example(random: np.random.Generator) -> Tensor:
    """A grey scene and its labels, as uint8 (2, H, W). Labels peak at the ends of all visible segments."""
    image, lines = draw_scene(random, SIZE, int(random.integers(3, 16)))
    ends = torch.from_numpy(lines).float().view(-1, 2)
    across, down = ((torch.arange(SIZE) - ends.T[..., None]) / SPREAD).square().div(-2).clamp(min=-20).exp()
    labels = torch.cat([down[:, :, None] * across[:, None], torch.zeros(1, SIZE, SIZE)]).amax(0)
    return torch.stack([rgb_to_grayscale(torch.from_numpy(image).permute(2, 0, 1))[0], (255 * labels).byte()])


def _varied(batch: Tensor, step: int) -> tuple[Tensor, Tensor]:
    """One of the square's eight symmetries, at a random contrast and sign."""
    batch = (batch.mT if step & 4 else batch).rot90(step & 3, (2, 3)) / 255
    gain = torch.empty(len(batch), 1, 1).uniform_(0.6, 1.2) * (torch.randint(2, (len(batch), 1, 1)) * 2 - 1)
    return (batch[:, 0] - 0.5) * gain.to(batch) + 0.5, batch[:, 1]


def train(
    out: Annotated[Path, typer.Option()],
    scenes: int = 8000,
    steps: int = 12000,
    batch: int = 8,
    seed: int = 0,
    overwrite: Overwrite = False,
) -> None:
    refuse_existing([out], overwrite)
    torch.manual_seed(seed)
    random, device = np.random.default_rng(seed), default_device()
    bank = torch.stack([example(random) for _ in progress(range(scenes), "rendering")]).to(device)
    detector = CornerViT().to(device)
    torch.nn.init.constant_(detector.head[-1].get_parameter("bias"), -4.0)
    optimizer = torch.optim.AdamW(detector.parameters(), betas=(0.9, 0.98), weight_decay=0.02, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 4e-3, steps, pct_start=0.1, cycle_momentum=False
    )
    mean = 0.0
    for step in range(steps):
        grey, labels = _varied(bank[torch.randint(scenes, (batch,))], step)
        loss = F.binary_cross_entropy_with_logits(detector(grey), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        mean += (loss.item() - mean) / (step % 500 + 1)
        if step % 500 == 499:
            print(f"step {step + 1}: loss {mean:.4f}", flush=True)
    save_weights(out, KIND, detector.arguments, detector.state_dict())


if __name__ == "__main__":
    (app := typer.Typer(add_completion=False)).command()(train)
    run(app)
