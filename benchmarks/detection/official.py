"""The authors' model and mapper, from the checkout in VCLR_ROOT, as their trainer calls them."""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from detectron2.config import LazyConfig, instantiate
from detectron2.data.datasets import load_coco_json
from detectron2.data.transforms import RandomApply, RandomBrightness, RandomContrast, RandomSaturation
from detectron2.structures import Boxes, Instances

from benchmarks.checkouts import checkout
from benchmarks.detection import with_detrex
from benchmarks.detection.job import Job, summary

PROJECT = "projects/vCLR_deformable_mask"


def _project() -> Path:
    # Their copy of detrex imports a folder that they did not publish.
    sys.modules.setdefault("detrex.data.datasets", ModuleType("datasets"))
    return Path(str(checkout("VCLR_ROOT")), PROJECT)


def official_model(queries: int) -> Any:
    """Their ResNet-50 model on the CPU, with random weights."""
    settings = LazyConfig.load(str(_project() / "configs/models/dino_r50.py")).model
    settings.update(num_classes=1, num_queries=queries, device="cpu")
    torch.manual_seed(0)
    model = instantiate(settings)
    for name, tensor in model.backbone.state_dict().items():
        if name.endswith("conv3.norm.weight"):
            tensor *= 0.3  # without trained norms, the activations would double in each block
    return model


def _read_cuda_as_cpu() -> None:
    """Their denoising names the device."""
    move, tensor = torch.Tensor.to, torch.Tensor
    setattr(tensor, "cuda", lambda self: self)  # noqa: B010
    setattr(tensor, "to", lambda self, *to, **more: self if to == ("cuda",) else move(self, *to, **more))  # noqa: B010


class Model:
    def __init__(self, job: Job) -> None:
        _read_cuda_as_cpu()
        self.model = model = official_model(job.queries)
        assert job.weights is not None
        torch.save({"model": model.state_dict()}, job.weights)
        ema = import_module("detrex.modeling.ema")
        model.ema_state = ema.EMAState.FromModel(model)
        self.teacher = ema.EMAUpdater(model.ema_state, decay=0.999)
        self.trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.optimizer = torch.optim.AdamW(self.trained, 1e-4, weight_decay=1e-4)
        self.batch = []
        for image, view, boxes, masks in job.samples():
            classes = torch.zeros(len(boxes), dtype=torch.int64)
            truth = Instances(job.size, gt_boxes=Boxes(boxes), gt_classes=classes, gt_masks=masks.byte())
            self.batch.append({"image": view, "image_rgb": image, "instances": truth})

    @torch.no_grad()
    def objective(self) -> float:
        """Without the random changes to the view. Their L_sim is ours less one."""
        self.model.image_transform = lambda _, views: views
        total = sum(self.model.train()(self.batch).values())
        del self.model.image_transform
        return float(total) + 1

    def step(self) -> None:
        total: Any = sum(self.model.train()(self.batch).values())
        self.optimizer.zero_grad()
        total.backward()
        torch.nn.utils.clip_grad_norm_(self.trained, 0.1)
        self.optimizer.step()
        self.teacher.update(self.model)

    @torch.no_grad()
    def predict(self) -> list[float]:
        found = self.model.eval()([{"image": self.batch[0]["image_rgb"]}])[0]["instances"]
        return summary(found.scores, found.pred_boxes.tensor, found.pred_masks)


class Loader(with_detrex.Loader):
    def __init__(self, root: Path) -> None:
        _project()
        self.settings = with_detrex.recipe(root).dataloader.train.mapper
        self.records = load_coco_json(root / "vCLR_voc_train2017_top10.json", str(root / "coco/train2017"))

    def mapper(self, plain: list[Any], cropping: list[Any] | None) -> Any:
        jitter = [
            RandomApply(kind(0.5, 1.5)) for kind in (RandomBrightness, RandomContrast, RandomSaturation)
        ]
        theirs = import_module(PROJECT.replace("/", ".") + ".modeling").OursDatasetMapper
        return theirs(plain, cropping, mask_on=True, augmentation_strong=jitter)

    def parts(self, sample: dict[str, Any]) -> tuple[torch.Tensor, ...]:
        return sample["image_rgb"], sample["instances"].gt_boxes.tensor, sample["instances"].gt_masks
