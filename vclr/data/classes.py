"""Which of a file's classes are known."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches

from shapefirst.errors import InputError

Known = str | Sequence[str]
"""Class names, or the name of a set: "voc", "all" or "none"."""

# The 20 classes of PASCAL VOC under their COCO names, then the six that VOC spells otherwise.
VOC = (
    *("airplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "couch", "cow"),
    *("dining table", "dog", "horse", "motorcycle", "person", "potted plant", "sheep", "train", "tv"),
    *("aeroplane", "diningtable", "motorbike", "pottedplant", "sofa", "tvmonitor"),
)


def known_ids(categories: Mapping[int, str], known: Known) -> set[int]:
    """The ids among `categories` (id to name) that `known` names. Case does not matter."""
    names = {category: name.casefold() for category, name in categories.items()}
    if isinstance(known, str):
        sets = {"voc": set(VOC), "all": set(names.values()), "none": set()}
        if known not in sets:
            raise InputError(f"known must be a list of class names or one of {list(sets)}, not {known!r}")
        wanted = sets[known]
    else:
        wanted = {name.casefold() for name in known}
        for name in sorted(wanted - set(names.values())):
            close = get_close_matches(name, list(names.values()), n=1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise InputError(f"the annotations have no class {name!r}{hint}")
    return {category for category, name in names.items() if name in wanted}
