"""Small datasets in the layouts that the probes read, whose colours tell the answer."""

import numpy as np
from PIL import Image

from shapefirst.images import write_image

PALETTE = np.uint8([[230, 20, 20], [20, 230, 20], [20, 20, 230]])


def blocks(seed):
    return np.random.default_rng(seed).integers(3, size=(2, 3)).repeat(32, 0).repeat(32, 1)


def write(path, array):
    write_image(path, Image.fromarray(array))


def write_depths(root, layout):
    images, depths, units = {
        "nyu": ("", "", 1000),
        "kitti": ("input", "gt_depth", 256),
        "folder": ("", "", 5000),
    }[layout]
    for split, other in (("train", "train"), ("val", "test")):
        lines = []
        for index in range(4):
            classes = blocks(index + 10 * len(split))
            depth = (np.array([1.0, 2.5, 6.0])[classes] * units).astype(np.uint16)
            depth[::3] = 0  # missing
            names = f"{split}/rgb/{index}.png", f"{split}/depth/{index}.png"
            write(root / images / names[0], PALETTE[classes])
            write(root / depths / names[1], depth)
            lines.append(f"/{names[0]} /{names[1]} 518.8\n")
        (root / f"nyu_{other}.txt").write_text("".join(lines))
        (root / f"kitti_eigen_{other}.txt").write_text("".join(lines) + "a.png None 721.5\n")
    return root


def write_segments(root, layout):
    ids = np.uint8({"ade20k": [1, 2, 150, 0], "voc": [0, 1, 20, 255], "cityscapes": [7, 11, 33, 4]}[layout])
    for split, long in (("train", "training"), ("val", "validation")):
        for index in range(4):
            classes = blocks(index + 10 * len(split))
            image, label = {
                "ade20k": (f"images/{long}/{index}.jpg", f"annotations/{long}/{index}.png"),
                "voc": (f"JPEGImages/{split}{index}.jpg", f"SegmentationClass/{split}{index}.png"),
                "cityscapes": (
                    f"leftImg8bit/{split}/bonn/{index}_leftImg8bit.png",
                    f"gtFine/{split}/bonn/{index}_gtFine_labelIds.png",
                ),
            }[layout]
            write(root / image, PALETTE[classes])
            classes[::3] = 3  # ignored
            write(root / label, ids[classes])
        (root / "ImageSets/Segmentation").mkdir(parents=True, exist_ok=True)
        (root / f"ImageSets/Segmentation/{split}.txt").write_text(
            "\n".join(f"{split}{index}" for index in range(4))
        )
    return root


def write_video(root, folder, late):
    for frame in range(12):
        mask = np.zeros((64, 96), np.uint8)
        mask[8:32, 4 * frame : 4 * frame + 24] = 1
        mask[40:60, 72 - 4 * frame : 92 - 4 * frame] = 2 * (frame >= late)
        write(root / "JPEGImages" / folder / f"{frame}.jpg", PALETTE[mask])
        write(root / "Annotations" / folder / f"{frame}.png", mask)
    return root
