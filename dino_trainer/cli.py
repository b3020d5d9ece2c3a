"""The `dino-trainer` command. Heavy imports wait until a subcommand runs, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dino_trainer.curation.cli import curate, pack
from dino_trainer.evaluation.cli import app as evaluation
from shapefirst.cli import Overwrite, new_app, run
from shapefirst.versions import PRETRAINING

app = new_app("Self-supervised ViT pretraining, with DINOv2's arguments, keys and output files.", PRETRAINING)


@app.command()
def train(
    overrides: Annotated[list[str] | None, Argument(help="Config values, as dotted key=value.")] = None,
    config_file: Annotated[
        Path | None, Option(help="A YAML file, or a shipped recipe.", dir_okay=False)
    ] = None,
    output_dir: Annotated[Path | None, Option(help="In place of train.output_dir.", file_okay=False)] = None,
    resume: Annotated[bool, Option(help="Go on from the output folder's last checkpoint.")] = True,
) -> None:
    """Pretrain on a folder of images. On several GPUs, start it as: torchrun -m dino_trainer train ..."""
    from dino_trainer.launch import launch

    launch(config_file, overrides or [], output_dir, resume=resume)


@app.command()
def export(
    source: Annotated[str, Argument(help="A run's folder, a checkpoint, a teacher export or a hub id.")],
    out: Annotated[Path, Option(help="The folder to write.", file_okay=False)],
    overwrite: Overwrite = False,
) -> None:
    """Write a teacher's backbone for timm and for LingBot-Vision's loader."""
    from dino_trainer.export import export_backbone

    readers = export_backbone(source, out, overwrite=overwrite)
    print(f"{out} opens in {' and '.join(readers)}")
    if len(readers) == 1:
        print("LingBot-Vision's loader builds only whole ViT-S, B, L and g with RoPE")


app.command()(pack)
app.command()(curate)
app.add_typer(evaluation, name="eval")


def main() -> None:
    run(app)
