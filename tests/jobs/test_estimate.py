import re
import subprocess
import sys

import pytest

from raytrain.jobs.estimate import epoch_range
from raytrain.stopping import Entropy, Fixed, Patience

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize(
    ("rule", "epochs"), [(Patience(7), [8, 40]), (Entropy(), [3, 40]), (Fixed(6), [6, 6]), (Fixed(50), [40, 40])]
)
def test_a_rule_stops_between_its_earliest_epoch_and_the_cap(rule, epochs):
    assert epoch_range(rule, max_epochs=40).tolist() == epochs


@pytest.mark.parametrize(
    ("job", "settings", "least_megabytes"),
    [
        ("grid", ["grid.architectures=[aoctnet, resnet18]", "grid.stoppers=[patience, entropy]"], 2 * 44),
        ("ensemble", ["ensemble.members=[resnet18.tv_in1k]"], 44),
    ],
)
def test_an_estimate_gives_ranges_that_cover_the_kept_weights_and_writes_nothing(
    scans, tmp_path, job, settings, least_megabytes
):
    options = [f"--set={setting}" for setting in [*settings, "data.image_size=32"]]
    command = [sys.executable, "-m", "raytrain", job, scans, "--dry-run", "--estimate", *options]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert re.search(r"Time left on .*: [\d.]+ (s|min|h) to [\d.]+ (s|min|h)\.", output)
    low, high = map(float, re.search(r"Disk: ([\d.]+) MB to ([\d.]+) [MG]B", output).groups())
    assert least_megabytes < low < 1.2 * least_megabytes
    assert high != low
    assert not list(tmp_path.iterdir())
