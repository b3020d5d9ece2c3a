"""The `dino-trainer` command. Heavy imports wait until a subcommand runs, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from shapefirst.cli import new_app, run

app = new_app("Self-supervised ViT pretraining, with DINOv2's arguments, keys and output files.")


@app.command()
def train(
    overrides: Annotated[list[str] | None, Argument(help="Config values, as dotted key=value.")] = None,
    config_file: Annotated[Path | None, Option(help="A YAML file.", exists=True, dir_okay=False)] = None,
    output_dir: Annotated[Path | None, Option(help="In place of train.output_dir.", file_okay=False)] = None,
    resume: Annotated[bool, Option(help="Go on from the output folder's last checkpoint.")] = True,
) -> None:
    """Pretrain on a folder of images. On several GPUs, start it as: torchrun -m dino_trainer train ..."""
    from dino_trainer.launch import launch

    launch(config_file, overrides or [], output_dir, resume=resume)


def main() -> None:
    run(app)
