"""Pictures of the first three principal components of an image's patch features."""

import torch
from PIL import Image
from torch import Tensor

from dino_trainer.evaluation.encoder import Encoder


def principal_colours(tokens: Tensor) -> Tensor:
    """uint8 RGB (h, w, 3) of `tokens` (h, w, D). Each component spans its 1st to 99th percentile."""
    centred = tokens.flatten(0, 1) - tokens.mean((0, 1))
    axes = torch.linalg.eigh(centred.T @ centred).eigenvectors[:, [-1, -2, -3]]
    values = centred @ axes
    values *= values.pow(3).sum(0).sign()  # an axis has no sign of its own
    low, high = values.quantile(values.new_tensor([0.01, 0.99]), 0)
    return (
        ((values - low) / (high - low).clamp(min=1e-12))
        .clamp(0, 1)
        .mul(255)
        .byte()
        .unflatten(0, tokens.shape[:2])
    )


def pca_picture(encoder: Encoder, image: Image.Image, size: int = 512) -> Image.Image:
    """`image` beside its components, found with a shorter side of about `size` pixels."""
    colours = principal_colours(encoder(encoder.shorter(image, size)[None])[1][0])
    picture = Image.new("RGB", (2 * image.width, image.height))
    picture.paste(image)
    picture.paste(
        Image.fromarray(colours.cpu().numpy()).resize(image.size, Image.Resampling.NEAREST), (image.width, 0)
    )
    return picture
