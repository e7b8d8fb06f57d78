"""An estimate as it is printed."""

from rich.filesize import decimal

from raytrain.orchestration.estimating import Estimate
from raytrain.orchestration.progress import duration


def show_estimate(estimate: Estimate) -> None:
    print(f"Time left on {estimate.device}: {' to '.join(map(duration, estimate.seconds))}.")
    growth = " to ".join(decimal(int(size), precision=1) for size in estimate.run_bytes)
    print(f"Disk: {growth} more for the run, beside {decimal(estimate.cache_bytes)} of cached pixels.")
