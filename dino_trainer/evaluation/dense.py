"""Depth and semantic segmentation from one linear layer on frozen patch tokens."""

from collections.abc import Callable, Iterator
from functools import partial
from tempfile import TemporaryFile

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dino_trainer.evaluation.datasets import IGNORED, Dense, Pairs
from dino_trainer.evaluation.encoder import Encoder, loaded
from shapefirst.cli import progress
from shapefirst.depth import depth_errors, mean_errors
from shapefirst.errors import InputError
from shapefirst.images import read_image

BINS = 256  # of depth
_LABELS = 4  # in training, a token's side has this many labelled points


def _examples(
    encoder: Encoder, data: Dense, pairs: Pairs, size: tuple[int, int]
) -> Iterator[tuple[Tensor, Tensor]]:
    """Each image's tokens (h, w, D), and its labels (H, W) at their own resolution."""

    def load(index: int) -> tuple[Tensor, Tensor]:
        image, labels = read_image(pairs[index][0]), data.read(pairs[index][1])
        if labels.shape != image.size[::-1]:
            raise InputError(f"{pairs[index][1]} is {labels.shape[::-1]} pixels, and its image {image.size}")
        if not data.classes:
            labels = np.where((labels > data.limits[0]) & (labels < data.limits[1]), labels, 0)
        return encoder.pixels(image, size), torch.from_numpy(labels)

    for pixels, labels in loaded(load, len(pairs), "features", None):
        yield encoder(pixels[None])[1][0], labels.to(encoder.device)


def _resized(maps: Tensor, size: torch.Size) -> Tensor:
    return F.interpolate(maps, size, mode="bilinear")


def _prior(labels: list[Tensor], data: Dense) -> Tensor:
    """The scores of a layer that knows only how often each depth occurs. Classes start level."""
    if data.classes:
        return torch.zeros(data.classes)
    counts = torch.stack([some[some > 0].histc(BINS, *data.limits) for some in labels]).sum(0)
    if not counts.any():
        raise InputError(f"no training depth lies within {data.limits} metres; are its units right?")
    return (counts / counts.sum() + 1e-5).log()


def _fit(
    encoder: Encoder,
    data: Dense,
    size: tuple[int, int],
    loss: Callable[[Tensor, Tensor], Tensor],
    steps: int,
    seed: int,
) -> nn.Module:
    """A layer from tokens (B, D, h, w) to scores. The tokens are found once, and wait in a temporary file."""
    with TemporaryFile() as file:
        labels, moments = [], []
        for tokens, truth in _examples(encoder, data, data.train, size):
            file.write(tokens.half().cpu().numpy().tobytes())
            grid = [_LABELS * side for side in tokens.shape[:2]]
            labels.append(F.interpolate(truth[None, None], grid, mode="nearest-exact")[0, 0].cpu())
            moments.append(torch.stack([tokens.mean((0, 1)), tokens.square().mean((0, 1))]))
        file.flush()
        bank = np.memmap(file, np.float16, "r", shape=(len(labels), *tokens.shape))
        mean, square = torch.stack(moments).mean(0)
        scale = (square - mean.square()).clamp(min=1e-6).rsqrt()

        layer = nn.Conv2d(len(mean), data.classes or BINS, 1, device=encoder.device)
        layer.load_state_dict({"weight": 0 * layer.weight, "bias": _prior(labels, data)})
        optimizer = torch.optim.AdamW(layer.parameters(), weight_decay=1e-3)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, 1 / len(mean), max(steps, 20), pct_start=0.1
        )
        random = np.random.default_rng(seed)
        for _ in progress(range(steps), "training"):
            chosen = random.choice(len(bank), min(16, len(bank)), replace=False)
            inputs = (torch.from_numpy(bank[chosen]).to(mean.device) - mean) * scale
            truth = torch.stack([labels[index] for index in chosen]).to(mean.device)
            optimizer.zero_grad()
            loss(layer(inputs.permute(0, 3, 1, 2)), truth).backward()
            optimizer.step()
            schedule.step()
    layer.requires_grad_(False).weight.mul_(scale[:, None, None])  # the standardisation folds into the layer
    layer.get_parameter("bias").sub_(layer.weight.flatten(1) @ mean)
    return layer


def _predictions(
    encoder: Encoder,
    data: Dense,
    loss: Callable[[Tensor, Tensor], Tensor],
    width: int | None,
    steps: int,
    seed: int,
) -> Iterator[tuple[Tensor, Tensor]]:
    """Train, then give each validation image's scores (1, C, h, w) and labels (H, W)."""
    wide, high = data.size or read_image(data.train[0][0]).size
    size = encoder.aligned(width or wide), encoder.aligned(round(high * (width or wide) / wide))
    layer = _fit(encoder, data, size, loss, steps, seed)
    for tokens, truth in _examples(encoder, data, data.val, size):
        yield layer(tokens.permute(2, 0, 1)[None]), truth


def _metres(scores: Tensor, limits: tuple[float, float], size: torch.Size) -> Tensor:
    depths = torch.linspace(*limits, BINS, device=scores.device)[:, None, None]
    return _resized((scores.softmax(1) * depths).sum(1, keepdim=True), size)[:, 0]


def _depth_loss(scores: Tensor, truth: Tensor, limits: tuple[float, float]) -> Tensor:
    """Eigen's scale-invariant error, with 15% of the scale's."""
    error = (_metres(scores, limits, truth.shape[1:]) / truth.clamp(min=limits[0])).log() * (truth > 0)
    count = (truth > 0).sum().clamp(min=1)
    return (error.square().sum() / count - 0.85 * (error.sum() / count).square() + 1e-8).sqrt()


def linear_depth(
    encoder: Encoder, data: Dense, *, width: int | None = None, steps: int = 10_000, seed: int = 0
) -> dict[str, float]:
    """The mean `depth_errors` of the validation images. The layer gives a distribution over 256 depths."""
    results = []
    for scores, truth in _predictions(
        encoder, data, partial(_depth_loss, limits=data.limits), width, steps, seed
    ):
        top, bottom, left, right = (
            int(share * truth.shape[axis // 2] + 1e-6) for axis, share in enumerate(data.window)
        )
        predicted, truth = (
            some[top:bottom, left:right] for some in (_metres(scores, data.limits, truth.shape)[0], truth)
        )
        if (valid := truth > 0).any():
            results.append(depth_errors(predicted[valid].cpu().numpy(), truth[valid].cpu().numpy()))
    if not results:
        raise InputError(f"no validation depth lies within {data.limits} metres; are its units right?")
    return mean_errors(results)


def _class_loss(scores: Tensor, truth: Tensor) -> Tensor:
    total = F.cross_entropy(
        _resized(scores, truth.shape[1:]), truth.long(), ignore_index=IGNORED, reduction="sum"
    )
    return total / (truth != IGNORED).sum().clamp(min=1)


def overlap_scores(confusion: Tensor) -> dict[str, float]:
    """Mean IoU over the classes that occur, and pixel accuracy, from counts (true class, predicted class)."""
    hits = confusion.diagonal().double()
    iou = hits / (confusion.sum(0) + confusion.sum(1) - hits)
    return {"miou": iou.nanmean().item(), "pixel_accuracy": (hits.sum() / confusion.sum()).item()}


def linear_segmentation(
    encoder: Encoder, data: Dense, *, width: int | None = None, steps: int = 10_000, seed: int = 0
) -> dict[str, float]:
    """`overlap_scores` of all validation pixels, at the labels' own resolution."""
    counts = torch.zeros(data.classes**2, dtype=torch.int64, device=encoder.device)
    for scores, truth in _predictions(encoder, data, _class_loss, width, steps, seed):
        pairs = truth.long() * data.classes + _resized(scores, truth.shape)[0].max(0).indices
        counts += pairs[truth != IGNORED].bincount(minlength=len(counts))
    return overlap_scores(counts.view(data.classes, -1))
