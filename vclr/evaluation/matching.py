"""COCO's greedy matching in one image, for several subsets of its objects at once."""

import numpy as np

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
MISSED = np.iinfo(np.int32).max


def match_ranks(iou: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """The rank (S, 10, G) of the detection that finds each of G objects at each threshold, or `MISSED`.

    `iou` is (D, G), with the detections best first, and `counted` (S, G) marks the objects of each subset.
    Each detection takes the subset's free object that it overlaps most, the last one on a tie. Ranks of
    objects outside a subset mean nothing.
    """
    ranks = np.full((len(counted), len(IOU_THRESHOLDS), iou.shape[1]), MISSED, np.int32)
    near = iou >= IOU_THRESHOLDS[0]
    if not near.any():
        return ranks
    # An object that never shares a detection with another goes to the first one that is good enough.
    good = iou >= IOU_THRESHOLDS[:, None, None]
    ranks[:] = np.where(good.any(1), good.argmax(1), MISSED)
    contested = np.flatnonzero(near[near.sum(1) > 1].any(0))[::-1]
    if len(contested):
        free = counted[:, None, contested].repeat(len(IOU_THRESHOLDS), 1)
        won = np.full(free.shape, MISSED, np.int32)
        for rank in np.flatnonzero(near[:, contested].any(1)):
            offers = iou[rank, contested] * free
            subset, threshold = np.nonzero(offers.max(2) >= IOU_THRESHOLDS)
            taken = subset, threshold, offers.argmax(2)[subset, threshold]
            won[taken], free[taken] = rank, False
        ranks[:, :, contested] = won
    return ranks


def forgive(
    ranks: np.ndarray, iou: np.ndarray, counted: np.ndarray, forgiven: np.ndarray, crowd: np.ndarray
) -> None:
    """OLN's rule, applied to `match_ranks` in place: a detection of a `forgiven` (S, G) object has no rank.

    That is decided at IoU 0.5 for all thresholds. A detection takes a counted object if one is free, and
    otherwise the best of the rest. An object takes one detection, and a `crowd` (G,) any number.
    """
    offers: dict[int, list[tuple[float, int]]] = {}
    rows, columns = np.nonzero(iou >= IOU_THRESHOLDS[0])
    for rank, column, value in zip(rows.tolist(), columns.tolist(), iou[rows, columns].tolist(), strict=True):
        offers.setdefault(rank, []).append((value, column))
    for subset in np.flatnonzero(counted.any(1) & forgiven.any(1)):
        counts, taken, kept = counted[subset].tolist(), set(), np.ones(len(iou) + 1, bool)
        for rank, candidates in offers.items():
            if free := [
                (counts[column], value, column) for value, column in candidates if column not in taken
            ]:
                column = max(free)[2]
                kept[rank] = not forgiven[subset, column]
                if not crowd[column]:
                    taken.add(column)
        kept[-1] = False  # stands for MISSED
        ranks[subset] = np.where(kept, kept.cumsum() - 1, MISSED)[np.minimum(ranks[subset], len(iou))]
