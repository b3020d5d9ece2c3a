"""The checkout's own training and k-NN programs, started in this process."""

from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from dino_trainer.checkpoints import KIND
from dino_trainer.pretrained import read_pretrained
from dinov2_boundary.upstream.compat import Replicated, adapt_training, open_checkout
from dinov2_boundary.upstream.meta_arch import WithBranches
from shapefirst.runtime import default_device, launched_ranks, rank
from shapefirst.weights import save_weights


def launch(root: Path, tool: str, arguments: list[str]) -> None:
    """Run `tool`, "train" or "knn", of the checkout at `root`, alone or as a rank of `torchrun`."""
    with launched_ranks(trains=True):
        if tool == "train":
            program = open_checkout(root, "train.train")
            _add_branches(program)
        else:
            program = open_checkout(root, "eval.knn")
            if default_device().type == "cpu":
                arguments = ["--gather-on-cpu", *arguments]
        program.main(program.get_args_parser().parse_args(arguments))


def _add_branches(train: Any) -> None:
    adapt_training(train)
    train.SSLMetaArch = type("SSLMetaArch", (WithBranches, Replicated, train.SSLMetaArch), {})
    do_train, do_test, logger = train.do_train, train.do_test, train.MetricLogger

    def export(config: Any, model: WithBranches, name: str) -> None:
        do_test(config, model, name)
        if rank() == 0:
            _write_portable(model, Path(config.train.output_dir, "eval", name))

    def train_and_export(config: Any, model: WithBranches, resume: bool) -> None:
        class Logger(logger):  # type: ignore[misc, valid-type]
            def update(self, **values: Any) -> None:  # what the step itself returns is summed into total_loss
                super().update(**values, **(model.metrics if "total_loss" in values else {}))

        train.MetricLogger = Logger
        do_train(config, model, resume)
        last = f"training_{config.optim.epochs * config.train.OFFICIAL_EPOCH_LENGTH - 1}"
        if not Path(config.train.output_dir, "eval", last, "teacher.safetensors").exists():
            export(config, model, last)

    train.do_train, train.do_test = train_and_export, export


def _write_portable(model: Any, folder: Path) -> None:
    """`teacher.safetensors`, as `dino-trainer` writes it, beside the checkout's own export."""
    teacher = read_pretrained(str(folder / "teacher_checkpoint.pth"))
    sections = {
        name: model.cfg[name]
        for name in ("plugins", "dino", "ibot", "teacher", *model.branches)
        if name in model.cfg
    }
    config: Any = OmegaConf.to_container(OmegaConf.merge(teacher.config(), sections))
    state = {
        name: value for name, value in model.state_dict().items() if name.split(".")[0].endswith("_branch")
    }
    save_weights(folder / "teacher.safetensors", KIND, config, teacher.tensors | state)
