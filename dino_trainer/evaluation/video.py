"""Video object segmentation by propagating first masks through patch features, scored by J&F."""

import math
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional as F

from dino_trainer.evaluation.datasets import read_labels
from dino_trainer.evaluation.encoder import Encoder, loaded, unit
from shapefirst.errors import InputError
from shapefirst.images import find_images, find_video_frames, read_image

MEMORY, RADIUS, NEIGHBOURS, TEMPERATURE = 7, 12, 5, 0.1  # DINO's: frames, tokens, tokens, and of cosines
_VOID = 255


def find_videos(root: Path) -> dict[Path, Path]:
    """Each video's folder of frames and its folder of masks, in DAVIS's layout or in YouTube-VOS's."""
    frames, masks = (root / name for name in ("JPEGImages", "Annotations"))
    if (frames / "480p").is_dir():
        frames, masks = frames / "480p", masks / "480p"
    if not frames.is_dir() or not masks.is_dir():
        raise InputError(f"{root} must hold JPEGImages and Annotations, as DAVIS and YouTube-VOS do")
    lists = [root / "ImageSets" / year / "val.txt" for year in ("2017", "2016")]
    names = sorted(path.name for path in masks.iterdir() if path.is_dir() and not path.name.startswith("."))
    if chosen := next(filter(Path.exists, lists), None):
        names = chosen.read_text(encoding="utf-8-sig").split()
    return {frames / name: masks / name for name in names}


def _masks(folder: Path) -> dict[str, np.ndarray]:
    """Object numbers by frame. 255 is the one object of DAVIS 2016, and elsewhere marks void."""
    masks = {path.stem: read_labels(path).astype(np.uint8) for path in find_images([folder]).values()}
    binary = all(np.isin(mask, (0, _VOID)).all() for mask in masks.values())
    return {name: np.where(mask == _VOID, np.uint8(binary), mask) for name, mask in masks.items()}


def attend(tokens: Tensor, memory: list[tuple[Tensor, Tensor]]) -> Tensor:
    """Labels (N, C) for unit `tokens` (h, w, D), from earlier frames' tokens (N, D) and labels (N, C)."""
    places = torch.cartesian_prod(
        *(torch.arange(side, device=tokens.device) for side in tokens.shape[:2])
    ).float()
    far = torch.cdist(places, places, math.inf) > RADIUS
    cosines = torch.cat(
        [(tokens.flatten(0, 1) @ keys.T).masked_fill_(far, -math.inf) for keys, _ in memory], 1
    )
    best = cosines.topk(min(NEIGHBOURS, cosines.shape[1]))
    labels = torch.cat([labels for _, labels in memory])[best.indices]
    return ((best.values / TEMPERATURE).softmax(1)[..., None] * labels).sum(1)


def propagate(
    encoder: Encoder, frames: list[Path], given: dict[int, np.ndarray], size: int
) -> Iterator[np.ndarray]:
    """Each frame's object numbers (H, W). `given` holds, by frame, the masks of entering objects."""
    count, shape = max(int(mask.max()) for mask in given.values()) + 1, next(iter(given.values())).shape
    anchors: list[tuple[Tensor, Tensor]] = []
    recent: deque[tuple[Tensor, Tensor]] = deque(maxlen=MEMORY)
    images = loaded(
        lambda index: encoder.shorter(read_image(frames[index]), size),
        len(frames),
        frames[0].parent.name,
        None,
    )
    for index, pixels in enumerate(images):
        tokens = unit(encoder(pixels[None])[1][0])
        labels = (
            attend(tokens, [*anchors, *recent])
            if anchors
            else F.pad(tokens.new_ones(tokens[..., 0].numel(), 1), (0, count - 1))
        )
        if index in given:
            planes = F.one_hot(torch.from_numpy(given[index]).long(), count).permute(2, 0, 1).to(tokens)
            shares = F.adaptive_avg_pool2d(planes, (tokens.shape[0], tokens.shape[1])).flatten(1).T
            labels = labels * shares[:, :1] + F.pad(shares[:, 1:], (1, 0))
            recent.clear()  # they take the new objects for background
            anchors = [(tokens.flatten(0, 1), labels), *anchors]
        elif anchors:
            recent.append((tokens.flatten(0, 1), labels))
        maps = F.interpolate(labels.T.unflatten(1, tokens.shape[:2])[None], shape, mode="bilinear")[0]
        # Each object is scaled to its own peak, which keeps small ones from fading.
        yield (maps / maps.amax((1, 2), keepdim=True).clamp(min=1e-6)).max(0).indices.cpu().numpy()


def region_similarity(found: np.ndarray, truth: np.ndarray) -> float:
    """J: the IoU of two boolean masks, and 1 if both are empty."""
    return float((found & truth).sum() / union) if (union := (found | truth).sum()) else 1.0


def _contour(mask: np.ndarray) -> np.ndarray:
    padded = np.pad(mask, ((0, 1), (0, 1)), mode="edge")
    return np.argwhere((mask != padded[1:, :-1]) | (mask != padded[:-1, 1:]) | (mask != padded[1:, 1:]))


def contour_accuracy(found: np.ndarray, truth: np.ndarray) -> float:
    """F: the F-measure of two boolean masks' contours, within 0.8% of the diagonal."""
    ours, theirs, reach = _contour(found), _contour(truth), math.ceil(0.008 * math.hypot(*truth.shape))
    if not len(ours) or not len(theirs):
        return float(len(ours) == len(theirs))
    precision, recall = (np.mean(KDTree(b).query(a)[0] <= reach) for a, b in ((ours, theirs), (theirs, ours)))
    return float(2 * precision * recall / (precision + recall)) if precision + recall else 0.0


def video_segmentation(encoder: Encoder, root: Path, size: int = 480) -> dict[str, float]:
    """J, F and their mean in [0, 1], over objects, without their first and last frames, as in DAVIS."""
    objects = []
    for frame_folder, mask_folder in find_videos(root).items():
        frames, masks = find_video_frames(frame_folder), _masks(mask_folder)
        truths = {index: masks[path.stem] for index, path in enumerate(frames) if path.stem in masks}
        entries = {
            int(number): index for index in reversed(truths) for number in np.unique(truths[index]) if number
        }
        given = {
            index: truths[index]
            * np.isin(truths[index], [n for n, first in entries.items() if first == index])
            for index in entries.values()
        }
        scores: dict[int, list[tuple[float, float]]] = {}
        for index, found in enumerate(propagate(encoder, frames, given, size) if given else ()):
            for number, first in entries.items():
                if index in truths and first < index < len(frames) - 1:
                    pair = found == number, truths[index] == number
                    scores.setdefault(number, []).append((region_similarity(*pair), contour_accuracy(*pair)))
        objects += [np.mean(values, 0) for values in scores.values()]
    if not objects:
        raise InputError(f"{root} has no masks to score beyond each object's first")
    region, contour = np.mean(objects, 0).tolist()
    return {"J&F": (region + contour) / 2, "J": region, "F": contour}
