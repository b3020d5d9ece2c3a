"""The paper's appendix 8: fields that have learnt nothing still decode into segments, given corners."""

import torch
from PIL import Image, ImageDraw
from torch import Tensor
from torchvision.transforms.functional import to_tensor

from dinov2_boundary.segments import find_corners, vote_segments
from dinov2_boundary.settings import BoundarySettings
from shapefirst.errors import InputError
from shared_ops import render_field
from shared_ops.bins import THETA

try:
    import cv2
except ImportError as error:
    raise InputError("the guided rows need OpenCV: pip install 'shapefirst[opencv]'") from error

VOTES = (2, 4, 6, 8, 10)


def sampled_segments(grey: Image.Image) -> tuple[Tensor, list[list[Tensor]]]:
    """A square image's corners (C, 2), and one draw's segments (S, 4) for each of `VOTES`, in pixels.

    In the first list θ comes from the image's level lines, as LSD groups them. In the second all is random.
    Nothing is validated.
    """
    pixels, random = to_tensor(grey), torch.Generator().manual_seed(0)
    # With no validation and no radius, the chords would join all neighbouring corners.
    settings = BoundarySettings(snap_radius=BoundarySettings.tau, max_corners=1024, max_candidates=1 << 15)
    side, (corners, count) = grey.width // settings.stride, find_corners(pixels, settings)
    found = cv2.createLineSegmentDetector().detect(pixels[0].mul(255).byte().numpy())[0]
    lines = torch.zeros(1, 0, 4) if found is None else torch.from_numpy(found).view(1, -1, 4)
    guide, support, _ = render_field(
        settings.to_field(lines), torch.tensor([lines.shape[1]]), (side, side), tile=1, tau=settings.tau
    )
    rows: list[list[Tensor]] = [[], []]
    for row, guided in zip(rows, (support, torch.zeros_like(support)), strict=True):
        for least in VOTES:
            field = torch.rand(guide.shape, generator=random)
            field[..., THETA] = torch.where(guided, guide[..., THETA], field[..., THETA])
            segments, votes, _ = vote_segments(field, corners, count, settings)
            row.append(segments[votes >= least])
    return corners[0, : int(count)], rows


def sampling_picture(image: Image.Image, size: int = 512) -> Image.Image:
    """`sampled_segments` of `image` squashed to `size`: two rows of five panels."""
    grey = image.convert("L").resize((size, size), Image.Resampling.BICUBIC)
    corners, rows = sampled_segments(grey)
    picture = Image.new("RGB", (len(VOTES) * size, 2 * size))
    for top, (title, row) in enumerate(zip(("guided", "random"), rows, strict=True)):
        for left, segments in enumerate(row):
            draw = ImageDraw.Draw(panel := grey.point(lambda value: 150 + value * 105 // 255).convert("RGB"))
            for segment in segments.tolist():
                draw.line(segment, "red")
            draw.point(corners.flatten().tolist(), "blue")
            draw.text((4, 2), f"{title}, {VOTES[left]} votes", "black")
            picture.paste(panel, (left * size, top * size))
    return picture
