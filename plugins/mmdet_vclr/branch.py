"""One branch of v-CLR: the host's detector, run stage by stage, beside a mask head."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from mmdet.models.detectors import DINO, DeformableDETR
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmengine.model import BaseModule
from torch import Tensor

from vclr.model.levels import as_levels, with_enough_tokens
from vclr.structures import BranchOutput, Denoising, Predictions, pick


class Branch(BaseModule):
    """In training mode the encoder's proposals are the first set of predictions, and DINO denoises."""

    def __init__(self, detector: Mapping[str, Any], mask_head: Mapping[str, Any]) -> None:
        super().__init__()
        self.detector = host = MODELS.build(copy.deepcopy(detector))  # the host writes into its config
        if not isinstance(host, DeformableDETR):
            raise TypeError(f"detector must be DINO or DeformableDETR, not {type(host).__name__}")
        if host.bbox_head.cls_out_channels != 1:
            raise ValueError("v-CLR is class-agnostic: give bbox_head num_classes=1 and a sigmoid loss_cls")
        sizes = {
            "sets": host.bbox_head.num_pred_layer,
            "dim": host.embed_dims,
            "levels": host.num_feature_levels,
        }
        self.mask_head = MODELS.build({**mask_head, **sizes})

    def forward(self, images: Tensor, samples: SampleList) -> BranchOutput:
        """Run normalised `images` (B, 3, H, W). Their samples' `batch_input_shape` may grow."""
        host = self.detector
        features, padded_size = with_enough_tokens(host.extract_feat, images, host.num_queries)
        for sample in samples:
            sample.set_metainfo({"batch_input_shape": padded_size})
        encoder_inputs, decoder_inputs = host.pre_transformer(features, samples)
        encoded = host.forward_encoder(**encoder_inputs)
        (queries, head_inputs), tokens = self._select_queries(encoded, samples)
        decoded = host.forward_decoder(**{**decoder_inputs, **queries})
        hidden = decoded["hidden_states"]
        with torch.autocast(images.device.type, enabled=False):  # boxes need more than half precision
            logits, boxes = host.bbox_head(hidden.float(), [point.float() for point in decoded["references"]])
        predictions, denoising = Predictions(logits[..., 0], boxes, hidden), None
        if meta := head_inputs.get("dn_meta"):
            count = meta["num_denoising_queries"]
            denoising = Denoising(predictions[:, :, :count], meta["num_denoising_groups"])
            predictions = predictions[:, :, count:]
        if tokens is not None:
            predictions = predictions.after(self._encoder_set(head_inputs, tokens))
        return BranchOutput(predictions, denoising, as_levels(encoded["memory"], features))

    def _select_queries(
        self, encoded: Mapping[str, Any], samples: SampleList
    ) -> tuple[tuple[dict[str, Any], dict[str, Any]], Tensor | None]:
        """The host's `pre_decoder`, and in two-stage training the tokens (B, S, D) that it scores."""
        host = self.detector
        arguments = {**encoded, "batch_data_samples": samples} if isinstance(host, DINO) else encoded
        if not (self.training and host.as_two_stage):
            return host.pre_decoder(**arguments), None
        seen: list[Tensor] = []
        with host.memory_trans_norm.register_forward_hook(lambda _, __, output: seen.append(output)):
            return host.pre_decoder(**arguments), seen[0]

    def _encoder_set(self, head_inputs: Mapping[str, Any], tokens: Tensor) -> Predictions:
        """The predictions of the tokens that became queries."""
        host = self.detector
        with torch.no_grad():
            scores = host.bbox_head.cls_branches[host.decoder.num_layers](tokens)
            chosen = scores[..., 0].topk(host.num_queries, dim=1).indices[None]
        logits, boxes = head_inputs["enc_outputs_class"][None], head_inputs["enc_outputs_coord"][None]
        if not isinstance(host, DINO):  # which has selected them already
            logits, boxes = pick(logits, chosen), pick(boxes, chosen)
        return Predictions(logits[..., 0].float(), boxes.float(), pick(tokens[None], chosen))
