"""The `raytrain` command: parse, call, print."""

from raytrain.cli.commands import main

__all__ = ["main"]
