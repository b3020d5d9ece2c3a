"""The `vclr` command."""

from shapefirst.cli import new_app, run
from shapefirst.versions import DETECTION
from vclr.commands import measure, predict, prepare

app = new_app("Prepare data for v-CLR, run trained models and measure their recall.", DETECTION)
for command in (
    *(prepare.views, prepare.propose, prepare.import_proposals, prepare.split),
    *(predict.export, predict.segment, measure.evaluate, measure.robustness),
):
    app.command()(command)


def main() -> None:
    run(app)
