"""The v-CLR model, and the hook that keeps its teacher up to date."""

from collections.abc import Mapping
from typing import Any

import torch
from mmdet.models.detectors import BaseDetector
from mmdet.registry import HOOKS, MODELS
from mmdet.structures import DetDataSample, SampleList
from mmengine import ConfigDict
from mmengine.hooks import Hook
from mmengine.model import is_model_wrapper
from mmengine.runner import Runner
from mmengine.structures import InstanceData
from torch import Tensor

import mmdet_vclr.parts  # noqa: F401 (registers what the config names)
from mmdet_vclr.attention import use_shared_attention
from mmdet_vclr.branch import Branch
from shapefirst.ema import ema_update, frozen_copy
from shapefirst.errors import InputError
from shapefirst.limits import QUERIES, check_limit
from vclr.branches import check_roles, objective
from vclr.fast_paths import use_fast_paths
from vclr.inference import PostProcessor
from vclr.structures import Targets
from vclr.weights.detrex import AUTHORS_KEY
from vclr.weights.mmdet import portable_name
from vclr.weights.portable import fill


@MODELS.register_module()
class VCLR(BaseDetector):
    """A student that trains on views, and its EMA teacher that sees the natural image and predicts.

    Args:
        detector: MMDetection's "DINO" or "DeformableDETR". It is built from `arguments`, which are those
            of its own configs, with one class. Its losses and its assigner are not used.
        mask_head: of type `WideMaskHead` or `LeanMaskHead`.
        criterion: of type `VCLRCriterion`.
        sim_layers: on how many of the last decoder layers L_sim acts; 0 turns it off.
        predict_with: "teacher" or "student".
        test_cfg: the fields of `vclr.inference.PostProcessor`.
    """

    def __init__(
        self,
        *,
        detector: str,
        mask_head: Mapping[str, Any],
        criterion: Mapping[str, Any],
        data_preprocessor: Mapping[str, Any],
        sim_layers: int = 1,
        predict_with: str = "teacher",
        test_cfg: Mapping[str, Any] | None = None,
        **arguments: Any,
    ) -> None:
        super().__init__(data_preprocessor=data_preprocessor)
        check_limit("num_queries", arguments.get("num_queries", 0), QUERIES)
        self.student = Branch(ConfigDict(type=detector, **arguments), mask_head)
        check_roles(predict_with, sim_layers, self.student.detector.decoder.num_layers)
        use_shared_attention(self.student)
        use_fast_paths(self.student)
        self.teacher = frozen_copy(self.student)
        self.criterion = MODELS.build(criterion)
        self.postprocess = PostProcessor(**(test_cfg or {}))
        self.sim_layers, self.predict_with = sim_layers, predict_with
        self.teacher_is_tended = False

    def init_weights(self) -> None:
        self.student.init_weights()
        self.teacher.load_state_dict(self.student.state_dict())

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *others: Any) -> None:
        if "transformer.level_embeds" in state:  # the portable names, which `vclr://` gives
            fill(self.student, state, portable_name)
            state.clear()
            for branch in ("student", "teacher"):
                state.update(self.student.state_dict(prefix=f"{prefix}{branch}."))
        elif AUTHORS_KEY in state.get("model", state):
            raise InputError("this is a checkpoint of the v-CLR authors' code: give it as vclr://FILE")
        super()._load_from_state_dict(state, prefix, *others)

    def update_teacher(self, momentum: float) -> None:
        """Keep `momentum` of the teacher and take the rest from the student, so that 0 makes a copy."""
        ema_update(self.teacher, self.student, momentum)
        self.teacher_is_tended = True

    def train(self, mode: bool = True) -> "VCLR":
        super().train(mode)
        self.teacher.eval()
        return self

    def loss(self, batch_inputs: Mapping[str, Tensor], batch_data_samples: SampleList) -> dict[str, Tensor]:
        """The criterion's scalars, for the "natural" and "view" batches of `VCLRDataPreprocessor`."""
        if not self.teacher_is_tended:
            raise RuntimeError(
                "the teacher would never learn: add dict(type='VCLRTeacherHook') to custom_hooks, "
                "or in a loop of your own call update_teacher(0) first, and again after each step"
            )
        samples = batch_data_samples
        names = [sample.get("img_path", f"image {index}") for index, sample in enumerate(samples)]
        teacher = None
        if self.sim_layers:
            with torch.no_grad():
                teacher = self.teacher(batch_inputs["natural"], samples).predictions[-self.sim_layers :]
        student = self.student(batch_inputs["view"], samples)
        truths = [sample.gt_instances for sample in samples]
        targets = Targets.pack(
            [truth.bboxes for truth in truths],
            [torch.from_numpy(truth.masks.to_ndarray()) for truth in truths],
            [truth.is_proposal for truth in truths],
            samples[0].batch_input_shape,
        )
        return objective(self.criterion, self.student.mask_head, student, teacher, targets, names)

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: SampleList, rescale: bool = True
    ) -> SampleList:
        """Give each sample `pred_instances`: bboxes, scores, labels (all 0) and boolean masks."""
        outputs = zip(batch_data_samples, *self._forward(batch_inputs, batch_data_samples), strict=True)
        results = [self._instances(*output, rescale) for output in outputs]
        return self.add_pred_to_datasample(batch_data_samples, results)

    def _forward(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> tuple[Tensor, Tensor, Tensor]:
        """The last layer's logits (B, Q), boxes (B, Q, 4) and mask logits (B, Q, h, w)."""
        branch = getattr(self, self.predict_with)
        return branch.mask_head.last_layer(branch(batch_inputs, batch_data_samples))

    def extract_feat(self, batch_inputs: Tensor) -> tuple[Tensor, ...]:
        return getattr(self, self.predict_with).detector.extract_feat(batch_inputs)

    def _instances(
        self, sample: DetDataSample, logits: Tensor, boxes: Tensor, masks: Tensor, rescale: bool
    ) -> InstanceData:
        (height, width), padded = sample.img_shape, sample.batch_input_shape
        size = sample.ori_shape if rescale else sample.img_shape
        found = self.postprocess(logits, boxes, masks, (height / padded[0], width / padded[1]), size)
        labels = torch.zeros_like(found.scores, dtype=torch.int64)
        return InstanceData(bboxes=found.boxes, scores=found.scores, labels=labels, masks=found.masks)


@HOOKS.register_module()
class VCLRTeacherHook(Hook):
    """Move the teacher towards the student after each optimiser step, keeping `momentum` of it."""

    def __init__(self, momentum: float = 0.999) -> None:
        if not 0 <= momentum <= 1:
            raise ValueError(f"momentum must lie in [0, 1], not {momentum}")
        self.momentum = momentum

    def before_train(self, runner: Runner) -> None:
        # By now the student has its loaded or broadcast weights. A resumed teacher stays as it is.
        _unwrap(runner).update_teacher(0 if runner.iter == 0 else 1)

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if runner.optim_wrapper.should_update():
            _unwrap(runner).update_teacher(self.momentum)


def _unwrap(runner: Runner) -> VCLR:
    return runner.model.module if is_model_wrapper(runner.model) else runner.model
