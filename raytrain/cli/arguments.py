"""The arguments and exit statuses that several commands share."""

from typing import Annotated

import typer

UNFINISHED, BAD_INPUT = 1, 2

Data = Annotated[
    str, typer.Argument(metavar="DATA", help="Class folders, a manifest or an .npz file; local, s3:// or gs://.")
]
Run = Annotated[str, typer.Argument(metavar="RUN", help="A run folder.")]
ConfigFile = Annotated[str | None, typer.Option("--config", metavar="FILE", help="Settings, as YAML.")]
Assignments = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="One setting; repeatable.")]
Out = Annotated[str | None, typer.Option(metavar="RUN", help="The run folder. Default: one under runs/.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Check everything and show the plan; train nothing.")]
