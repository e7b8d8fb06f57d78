"""The commands that use a finished run's models."""

from typing import Annotated

import typer

from raytrain.cli.arguments import UNFINISHED, Assignments, ConfigFile, Data, Run
from raytrain.errors import InputError

app = typer.Typer()

ModelName = Annotated[str | None, typer.Option("--model", metavar="NAME", help="Default: the run's recommended model.")]


@app.command()
def predict(
    run: Run,
    images: Annotated[list[str], typer.Argument(metavar="IMAGES...", help="Image files, or folders of them.")],
    name: ModelName = None,
    out: Annotated[str | None, typer.Option(metavar="CSV", help="Default: standard output.")] = None,
    explain: Annotated[str | None, typer.Option(metavar="DIR", help="Write Grad-CAM overlays there.")] = None,
) -> None:
    """Classify images with a run's model."""
    from raytrain.inference.csv_output import write_predictions
    from raytrain.inference.model import load_model
    from raytrain.inference.overlays import explained

    model = load_model(run, name)
    if explain:
        model.take_over_process(most_lanes=1)  # gradients are computed a batch at a time, with every thread
        blocks = explained(model, images, explain)
    else:
        model.take_over_process()
        blocks = model.stream(images)
    raise typer.Exit(UNFINISHED if write_predictions(model, blocks, out) else 0)


@app.command()
def evaluate(
    run: Run,
    data: Data,
    name: ModelName = None,
    out: Annotated[str | None, typer.Option(metavar="DIR", help="Default: a folder under runs/.")] = None,
    by: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Score by it; repeatable. Default: those of few values.")
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="THEIRS=OURS", help="Read a label as one of the run's; repeatable.")
    ] = None,
    skip_unknown: Annotated[bool, typer.Option("--skip-unknown", help="Leave out classes that the run lacks.")] = False,
    same_ids: Annotated[
        bool | None, typer.Option("--same-ids/--other-ids", help="Whether patient ids mean what the run's do.")
    ] = None,
    training_data: Annotated[str | None, typer.Option(metavar="DATA", help="Where the run's own data is now.")] = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
) -> None:
    """Score a run's model on another labelled set, leaving out what it has seen."""
    labels = dict(map(_label_pair, label or ()))
    from raytrain.config.loader import parse_assignments
    from raytrain.console import printable
    from raytrain.inference.model import load_model
    from raytrain.jobs.evaluate.evaluate import evaluate as score
    from raytrain.jobs.evaluate.report import describe_scores
    from raytrain.store import RunFolder

    overrides, model = parse_assignments(assignments or ()), load_model(run, name)
    model.take_over_process()
    result = score(
        run,
        data,
        model,
        out=out,
        by=by or None,
        labels=labels,
        skip_unknown=skip_unknown,
        same_ids=same_ids,
        training_data=training_data,
        config=config,
        overrides=overrides,
    )
    answer = describe_scores(result, RunFolder.open(run).info.positive_class)
    print(printable("\n".join([*answer, f"Report: {result.folder / 'report.html'}"])))


@app.command()
def export(
    run: Run, out: Annotated[str, typer.Option(metavar="FILE.onnx", help="The file to write.")], name: ModelName = None
) -> None:
    """Write a run's model, or a whole ensemble, as one ONNX file."""
    from raytrain.console import printable
    from raytrain.inference import onnx_export

    print(printable(str(onnx_export.export(run, out, name))))


def _label_pair(text: str) -> tuple[str, str]:
    theirs, _, ours = text.partition("=")
    if not theirs or not ours:
        raise InputError(f"--label takes THEIRS=OURS, as in healthy=NORMAL, not {text!r}.")
    return theirs, ours
