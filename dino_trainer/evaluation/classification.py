"""k-NN and linear classification of class tokens."""

import math
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms import InterpolationMode, v2

from dino_trainer.data.sources import Source, read
from dino_trainer.evaluation.encoder import Encoder, loaded, unit
from shapefirst.errors import InputError

SIZE = 256  # pixels with patches of 16, and so 224 with patches of 14
NEIGHBOURS, TEMPERATURE = (10, 20, 100, 200), 0.07
RATES = [digit * 10.0**power for power in range(-4, 1) for digit in (1, 2, 5)]
DECAYS = (0.0, 1e-5)
_SIMILARITIES = 1 << 27  # held at once


def class_labels(train: Source, val: Source) -> tuple[Tensor, Tensor]:
    """Each image's class number. Its class is the first folder in its name."""
    names = [
        [source.name(index).rpartition("/")[0].split("/")[0] for index in range(len(source))]
        for source in (train, val)
    ]
    if "" in names[0] + names[1]:
        raise InputError("each image must lie in a folder that is named after its class")
    numbers = {name: number for number, name in enumerate(sorted(set(names[0])))}
    if unknown := sorted(set(names[1]) - numbers.keys()):
        raise InputError(
            f"{len(unknown)} classes of --val have no training image, the first being {unknown[0]}"
        )
    first, second = (torch.tensor([numbers[name] for name in some]) for some in names)
    return first, second


def centre_crop(encoder: Encoder, size: int = SIZE) -> v2.Compose:
    """From an image to the middle seven eighths of its shorter side, as uint8 (3, H, H)."""
    side = encoder.aligned(size)
    return v2.Compose(
        [v2.Resize(side * 8 // 7, InterpolationMode.BICUBIC), v2.CenterCrop(side), v2.PILToTensor()]
    )


def class_tokens(encoder: Encoder, source: Source, size: int = SIZE, *, augment: bool = False) -> Tensor:
    """(N, D) on the encoder's device, of centre crops, or of random crops and flips if `augment`."""
    transform = centre_crop(encoder, size)
    if augment:
        crop = v2.RandomResizedCrop(encoder.aligned(size), interpolation=InterpolationMode.BICUBIC)
        transform = v2.Compose([crop, v2.RandomHorizontalFlip(), v2.PILToTensor()])
    batches = loaded(lambda index: transform(read(source, index)), len(source), "features")
    return torch.cat([encoder(images)[0].clone() for images in batches])


def knn_accuracy(train: Tensor, train_labels: Tensor, val: Tensor, val_labels: Tensor) -> dict[str, float]:
    """Top-1 and top-5 in [0, 1] for each k. Neighbours by cosine vote with weights exp(cosine / 0.07)."""
    train, labels, classes = unit(train), train_labels.to(train.device), int(train_labels.max()) + 1
    best = [
        (unit(some) @ train.T).topk(min(max(NEIGHBOURS), len(train)))
        for some in val.split(max(1, _SIMILARITIES // len(train)))
    ]
    weights = torch.cat([some.values for some in best]).sub_(1).div_(TEMPERATURE).exp_()
    voters = labels[torch.cat([some.indices for some in best])]
    results: dict[str, float] = {}
    for k in NEIGHBOURS:
        votes = weights.new_zeros(len(val), classes).scatter_add_(1, voters[:, :k], weights[:, :k])
        hits = votes.topk(min(5, classes)).indices.cpu() == val_labels[:, None]
        results |= {
            f"top1@{k}": hits[:, 0].double().mean().item(),
            f"top5@{k}": hits.any(1).double().mean().item(),
        }
    return results


def knn(encoder: Encoder, train: Source, val: Source, size: int = SIZE) -> dict[str, float]:
    """`knn_accuracy` of two sources, with the best k's top-1 as `top1`."""
    train_labels, val_labels = class_labels(train, val)
    results = knn_accuracy(
        class_tokens(encoder, train, size), train_labels, class_tokens(encoder, val, size), val_labels
    )
    return {"top1": max(results[f"top1@{k}"] for k in NEIGHBOURS), **results}


def linear(
    encoder: Encoder,
    train: Source,
    val: Source,
    *,
    size: int = SIZE,
    epochs: int = 10,
    batch: int = 1024,
    augment: bool = True,
) -> dict[str, float]:
    """The best top-1 over the grid of rates and weight decays, with the pair that gave it.

    All 30 classifiers train together by SGD with momentum 0.9 and a cosine schedule, so each epoch needs
    one pass of the backbone, and without `augment` all epochs share one.
    """
    torch.manual_seed(0)
    train_labels, val_labels = (some.to(encoder.device) for some in class_labels(train, val))
    tested, grid = class_tokens(encoder, val, size), list(product(RATES, DECAYS))
    rates, decays = tested.new_tensor(grid).T[..., None, None]
    weight = tested.new_zeros(len(grid), tested.shape[1] + 1, int(train_labels.max()) + 1)
    velocity, step, steps = torch.zeros_like(weight), 0, epochs * math.ceil(len(train) / batch)
    for epoch in range(epochs):
        if augment or not epoch:
            features = class_tokens(encoder, train, size, augment=augment)
        for chosen in torch.randperm(len(train)).split(batch):
            inputs = F.pad(features[chosen], (0, 1), value=1)  # the last row of weights is the bias
            error = (inputs @ weight).softmax(2) - F.one_hot(train_labels[chosen], weight.shape[2])
            velocity.mul_(0.9).add_(inputs.T @ error, alpha=1 / len(chosen)).addcmul_(decays, weight)
            weight.addcmul_(rates, velocity, value=-(1 + math.cos(math.pi * step / steps)) / 2)
            step += 1
    guesses = torch.cat(
        [(F.pad(some, (0, 1), value=1) @ weight).argmax(2) for some in tested.split(batch)], 1
    )
    accuracy = (guesses == val_labels).double().mean(1)
    rate, decay = grid[int(accuracy.argmax())]
    return {"top1": accuracy.max().item(), "lr": rate, "weight_decay": decay}
