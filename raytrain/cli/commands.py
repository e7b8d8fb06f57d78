"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

import errno
import json
import os
import sys
import time
from pkgutil import resolve_name
from typing import Annotated, Any, NoReturn

import typer

from raytrain import __version__
from raytrain.cli import model_commands
from raytrain.cli.arguments import BAD_INPUT, UNFINISHED, Assignments, ConfigFile, Data, DryRun, Out, Run
from raytrain.environment import collect_garbage_rarely
from raytrain.errors import CLOUD_LIBRARIES, InputError
from raytrain.jobs import FROM_GRID, JOBS, job_named

OWN_OPTIONS = {"--minutes": {"fit"}, "--from-grid": {"ensemble"}, "--estimate": JOBS.keys() - {"fit"}}

app = typer.Typer(
    help="Find the best classifier for your images, fine-tune ensembles, and compare stopping rules.",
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
    """Run each job on scikit-learn's handwritten digits."""
    from raytrain.demo import run_demo

    is_complete = True
    for job, result in run_demo(out):
        job_named(job).show_result(result)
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

    from raytrain.config.loader import parse_assignments
    from raytrain.jobs.inspect import inspect as inspect_data

    inspection = inspect_data(data, config, overrides=parse_assignments(assignments or ()))
    if as_json:
        print(json.dumps(inspection.as_dict(), indent=1))
    else:
        Console().print(inspection.render())
    if inspection.problems:
        raise InputError(inspection.problems[0])


def _add_command(name: str) -> None:
    def own(option: str, **look: Any) -> Any:
        def refuse_elsewhere(value: object) -> object:
            if value not in (None, False) and name not in OWN_OPTIONS[option]:
                raise InputError(f"`{name}` has no option {option}.")
            return value

        return typer.Option(None, option, hidden=name not in OWN_OPTIONS[option], callback=refuse_elsewhere, **look)

    @app.command(name, help=JOBS[name][1])
    def command(
        data: Data,
        config: ConfigFile = None,
        assignments: Assignments = None,
        out: Out = None,
        dry_run: DryRun = False,
        minutes: float | None = own("--minutes", metavar="N", help="The time for the whole command. Default: 10."),
        estimate: bool = own("--estimate", help="A dry run that times a few steps, and predicts hours and disk space."),
        from_grid: str | None = own(
            "--from-grid", metavar="RUN", help="Combine this grid's kept models instead, as they are."
        ),
    ) -> None:
        started = time.time()
        from raytrain.config.loader import parse_assignments
        from raytrain.jobs import driver

        job = job_named(name) if from_grid is None else resolve_name(FROM_GRID)(from_grid)
        job.started = started
        arguments = (
            job,
            data,
            config,
            parse_assignments(assignments or ()) | ({} if minutes is None else {"fit.minutes": minutes}),
            out,
        )
        if estimate and job.origin:
            raise InputError("--from-grid trains no network, so there is nothing to --estimate. Try --dry-run.")
        if not (dry_run or estimate):
            job.show_result(result := driver.run_job(*arguments))
            raise typer.Exit(0 if result.is_complete else UNFINISHED)
        driver.dry_run(run := driver.prepare(*arguments))
        if estimate:
            from raytrain.jobs.estimate import show_estimate

            show_estimate(run)


for _name in JOBS:
    _add_command(_name)


@app.command()
def report(run: Run) -> None:
    """Rebuild a run's tables, figures and report, and fill in what MLflow lacks."""
    from raytrain.jobs.driver import rebuild_report
    from raytrain.store import RunFolder

    job_named(RunFolder.open(run).info.job).show_result(rebuild_report(run))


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
