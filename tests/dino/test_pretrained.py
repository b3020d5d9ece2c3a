"""Released backbones in, and exports out."""

import copy
import logging
import re
from functools import partial

import pytest
import timm
import torch
from safetensors.torch import save_file

from dino_trainer.checkpoints import load_teacher
from dino_trainer.config import load_config
from dino_trainer.evaluation.encoder import Encoder
from dino_trainer.export import export_backbone
from dino_trainer.layouts import to_lingbot
from dino_trainer.loop import Trainer, train
from dino_trainer.pretrained import read_pretrained
from shapefirst.errors import InputError
from shapefirst.weights import load_weights, save_weights
from tests.helpers import run, shake

close = partial(torch.testing.assert_close, rtol=0, atol=1e-5)


def timm_tokens(model, ours, images):
    tokens = model.eval().forward_features((images - ours.mean) / ours.std)
    return tokens[:, 0], tokens[:, model.num_prefix_tokens :]


@pytest.mark.parametrize(
    "name",
    [
        "vit_small_patch14_dinov2",
        "vit_giant_patch14_reg4_dinov2",
        "vit_small_patch16_224",
        "vit_giant_patch16_lingbot",
    ],
)
def test_timms_vits_load_and_export_back(name, tmp_path):
    theirs = timm.create_model(
        name, depth=2, embed_dim=192, num_heads=3, num_classes=0, dynamic_img_size=True
    )
    theirs.load_state_dict(shake(copy.deepcopy(theirs)).state_dict())  # but not RoPE's periods
    torch.save(theirs.state_dict(), tmp_path / "bare.pth")
    ours = read_pretrained(str(tmp_path / "bare.pth")).backbone()
    images = torch.rand(1, 3, 3 * ours.patch_size, 5 * ours.patch_size)
    close(ours(images), timm_tokens(theirs, ours, images))
    assert export_backbone(str(tmp_path / "bare.pth"), tmp_path / "export") == ["timm"]
    reopened = timm.create_model(f"local-dir:{tmp_path / 'export'}", pretrained=True)
    close(ours(images), timm_tokens(reopened, ours, images))


@pytest.mark.parametrize("gated", [False, True])
def test_transformers_dinov2_loads(gated, tmp_path):
    from transformers import Dinov2Config, Dinov2Model

    sizes = dict(hidden_size=192, num_hidden_layers=2, num_attention_heads=3, image_size=56, patch_size=14)
    theirs = shake(Dinov2Model(Dinov2Config(**sizes, use_swiglu_ffn=gated))).eval()
    theirs.save_pretrained(tmp_path)
    ours, images, masks = (
        read_pretrained(str(tmp_path)).backbone(),
        torch.rand(2, 3, 56, 56),
        torch.rand(2, 16) < 0.5,
    )
    tokens = theirs((images - ours.mean) / ours.std, masks).last_hidden_state
    close(ours(images, masks), (tokens[:, 0], tokens[:, 1:]))


def test_a_hub_id_of_lingbot_starts_a_run_and_sets_its_architecture(teacher, tmp_path, monkeypatch):
    backbone, asked = shake(read_pretrained(str(teacher)).backbone()).state_dict(), []
    state = to_lingbot(backbone)
    torch.save(
        {"backbone": {f"backbone.{name}": value for name, value in state.items()}}, tmp_path / "model.pt"
    )
    monkeypatch.setattr(
        "dino_trainer.pretrained.hf_hub_download", lambda *file: asked.append(file) or tmp_path / "model.pt"
    )
    source = "student.pretrained_weights=robbyant/lingbot-vision-vit-small"
    model = Trainer(*load_config(None, [source, "dino.head_n_prototypes=8"])).model.cpu()
    assert asked[0] == ("robbyant/lingbot-vision-vit-small", "model.pt")
    for network in (model.student, model.teacher):
        close(network["backbone"].state_dict(), backbone)
    with pytest.raises(
        InputError, match=r"depth is 2, and they have 1\n.*patch_size is 14, and they have 16"
    ):
        load_config(None, [source, "student.patch_size=14", "student.depth=2"])
    with pytest.raises(InputError, match=r"student\.arch is 'vit_base', and they have 'vit_tiny'"):
        load_config(None, [source, "student.arch=vit_base"])


def test_chunked_names_load_and_say_what_matched_and_nothing_is_an_error(teacher, tmp_path, caplog):
    tensors = read_pretrained(str(teacher)).tensors
    chunked = {re.sub(r"blocks\.", "blocks.0.", name): value for name, value in tensors.items()}
    torch.save({"teacher": chunked}, tmp_path / "chunked.pth")
    with caplog.at_level(logging.INFO, "dino_trainer"):
        backbone = read_pretrained(str(tmp_path / "chunked.pth")).backbone()
    assert torch.equal(backbone.blocks[0].attn.qkv.weight, tensors["backbone.blocks.0.attn.qkv.weight"])
    assert "22 of 22 tensors of backbone matched, 0 unused" in caplog.text
    save_file({"conv1.weight": torch.zeros(1)}, tmp_path / "resnet.safetensors")
    with pytest.raises(InputError, match=r"nothing in .* matches a ViT.*conv1\.weight"):
        read_pretrained(str(tmp_path / "resnet.safetensors"))
    torch.save({name: value for name, value in tensors.items() if "norm2" not in name}, tmp_path / "part.pth")
    with pytest.raises(InputError, match=r"lacks backbone\.blocks\.0\.norm2\.weight"):
        read_pretrained(str(tmp_path / "part.pth")).backbone()


def test_the_export_command_keeps_an_earlier_export(teacher, tmp_path):
    assert "opens in timm" in run("dino-trainer", "export", teacher, "--out", tmp_path / "export")
    images = torch.randint(256, (1, 3, 32, 48), dtype=torch.uint8)
    close(Encoder(f"local-dir:{tmp_path / 'export'}")(images), Encoder(str(teacher))(images))
    with pytest.raises(InputError, match="pass --overwrite"):
        export_backbone(str(teacher), tmp_path / "export")


def test_files_whose_config_lacks_newer_keys_still_open(configure, teacher):
    newer = (
        "gram",
        "distillation",
        "positions",
        "position_grid",
        "pretrained_weights",
        "fsdp",
        "corners",
        "sharpening",
    )
    export, checkpoint = teacher / "eval/training_1/teacher.safetensors", teacher / "model_0000001.rank_0.pth"
    config, tensors = load_weights(export, "dino-teacher")
    config = {
        name: {k: v for k, v in part.items() if k not in newer} if isinstance(part, dict) else part
        for name, part in config.items()
        if name not in newer
    }
    save_weights(export, "dino-teacher", config, tensors)
    assert load_teacher(export)[0].student.positions == "rope"
    close(read_pretrained(str(export)).tensors, tensors)
    saved = torch.load(checkpoint)
    saved["config"] = {
        key: value for key, value in saved["config"].items() if not set(key.split(".")) & set(newer)
    }
    torch.save(saved, checkpoint)
    train(*configure(f"train.output_dir={teacher}"))
    assert (teacher / "model_0000005.rank_0.pth").exists()
