"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

import errno
import json
import os
import sys
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from raytrain import __version__
from raytrain.cli import model_commands
from raytrain.cli.arguments import BAD_INPUT, UNFINISHED, Assignments, ConfigFile, Data, DryRun, Estimate, Out, Run
from raytrain.environment import collect_garbage_rarely
from raytrain.errors import InputError

if TYPE_CHECKING:
    from raytrain.orchestration.session import Prepared

CLOUD_LIBRARIES = ("botocore", "aiobotocore", "gcsfs", "google", "aiohttp")

app = typer.Typer(
    help="Compare stopping rules, and fine-tune ensembles, on your own images.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

app.add_typer(model_commands.app)


def main() -> None:
    collect_garbage_rarely()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # as stderr does
    if os.getcwd() not in sys.path:  # as `python -m` does, for `package.module:factory`; last, so it shadows nothing
        sys.path.append(os.getcwd())
    try:
        app(prog_name="raytrain")
    except InputError as error:
        _fail(str(error), BAD_INPUT)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            _fail("The disk is full. Free some space and run the same command again: it continues.", UNFINISHED)
        _fail(str(error) if error.strerror else f"{type(error).__name__}: {error}", BAD_INPUT)
    except Exception as error:
        if type(error).__module__.partition(".")[0] not in CLOUD_LIBRARIES:
            raise
        _fail(f"Cannot use the cloud storage: {error}", BAD_INPUT)


def _fail(message: str, status: int) -> NoReturn:
    from raytrain.console import console, printable

    console.print(printable(f"Error: {message}"), style="red")
    sys.exit(status)


@app.callback(invoke_without_command=True)
def _options(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    if version:
        print(f"raytrain {__version__}")
        raise typer.Exit


@app.command()
def demo(out: Annotated[str, typer.Option(metavar="DIR", help="Where the images and runs go.")] = "runs") -> None:
    """Run both jobs on scikit-learn's handwritten digits."""
    from raytrain.cli.summaries import show_result
    from raytrain.demo import run_demo

    is_complete = True
    for result in run_demo(out):
        show_result(result)
        is_complete &= result.is_complete
    raise typer.Exit(0 if is_complete else UNFINISHED)


@app.command()
def inspect(
    data: Data,
    config: ConfigFile = None,
    assignments: Assignments = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show what would be read, how it would be split, and what is wrong with it."""
    from rich.console import Console

    from raytrain.config.loading import parse_assignments
    from raytrain.orchestration import inspecting

    inspection = inspecting.inspect(data, config, overrides=parse_assignments(assignments or ()))
    if as_json:
        print(json.dumps(inspection.as_dict(), indent=1))
    else:
        Console().print(inspection.render())
    if inspection.problems:
        raise InputError(inspection.problems[0])


@app.command()
def grid(
    data: Data,
    config: ConfigFile = None,
    assignments: Assignments = None,
    out: Out = None,
    dry_run: DryRun = False,
    estimate: Estimate = False,
) -> None:
    """Train architectures × learning rates, and compare stopping rules."""
    from raytrain.cli.summaries import show_grid_plan, show_result
    from raytrain.config.loading import parse_assignments
    from raytrain.orchestration.grid import plan_grid, run_grid
    from raytrain.orchestration.session import prepare

    overrides = parse_assignments(assignments or ())
    if dry_run or estimate:
        run = prepare("grid", data, config, overrides, out)
        show_grid_plan(plan_grid(run))
        return _show_estimate(run) if estimate else None
    result = run_grid(data, config, overrides=overrides, out=out)
    show_result(result)
    raise typer.Exit(0 if result.is_complete else UNFINISHED)


@app.command()
def ensemble(
    data: Data,
    config: ConfigFile = None,
    assignments: Assignments = None,
    out: Out = None,
    dry_run: DryRun = False,
    estimate: Estimate = False,
    from_grid: Annotated[
        str | None, typer.Option(metavar="RUN", help="Combine this grid's kept models instead, as they are.")
    ] = None,
) -> None:
    """Fine-tune pretrained models in two stages, then vote and stack them."""
    from raytrain.cli.summaries import show_ensemble_plan, show_result
    from raytrain.config.loading import parse_assignments
    from raytrain.orchestration.ensemble import plan_ensemble, run_ensemble
    from raytrain.orchestration.from_grid import plan_from_grid
    from raytrain.orchestration.session import prepare

    overrides = parse_assignments(assignments or ())
    if from_grid is not None and estimate:
        raise InputError("--from-grid trains no network, so there is nothing to --estimate. Try --dry-run.")
    if from_grid is not None and dry_run:
        return show_ensemble_plan(plan_from_grid(from_grid, data, config, overrides, out))
    if dry_run or estimate:
        run = prepare("ensemble", data, config, overrides, out)
        show_ensemble_plan(plan_ensemble(run))
        return _show_estimate(run) if estimate else None
    result = run_ensemble(data, config, overrides=overrides, out=out, from_grid=from_grid)
    show_result(result)
    raise typer.Exit(0 if result.is_complete else UNFINISHED)


def _show_estimate(run: Prepared) -> None:
    from raytrain.cli.estimates import show_estimate
    from raytrain.orchestration.estimating import estimate_ensemble, estimate_grid

    show_estimate(estimate_grid(run) if run.job == "grid" else estimate_ensemble(run))


@app.command()
def report(run: Run) -> None:
    """Rebuild a run's tables, figures and report, and fill in what MLflow lacks."""
    from raytrain.cli.summaries import show_result
    from raytrain.orchestration.rebuilding import rebuild_report

    show_result(rebuild_report(run))


@app.command()
def ui(
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help="Default: the runs under runs/.")] = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")] = 5000,
) -> None:
    """Open MLflow's UI on the store that the runs logged to."""
    from raytrain.config.schema import TrackingSettings
    from raytrain.files import locate, redact
    from raytrain.store import RunFolder
    from raytrain.tracking import Destination

    folder = RunFolder.open(run) if run else None
    destination = Destination.of(folder.path if folder else locate("runs") / "any")
    if destination.uri.startswith("http"):
        print(redact(destination.uri))
    else:
        destination.serve_ui(port, (folder.settings.tracking if folder else TrackingSettings()).experiment)
