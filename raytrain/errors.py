"""The one error that users see."""

from collections.abc import Iterable
from difflib import get_close_matches

CLOUD_LIBRARIES = ("botocore", "aiobotocore", "gcsfs", "google", "aiohttp")
"""Those whose errors mean that storage cannot be reached."""


class InputError(ValueError):
    """Something the user gave cannot be used. The message names the cause and, where there is one, the remedy."""


def suggestion(given: str, known: Iterable[str]) -> str:
    """A sentence to append that names the nearest known word, or nothing."""
    nearest = get_close_matches(given.lower(), list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


class DownloadError(InputError):
    """Pretrained weights that cannot be had."""
