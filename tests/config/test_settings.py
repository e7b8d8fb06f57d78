from pathlib import Path

import pytest

from raytrain.config import load_settings
from raytrain.config.loader import parse_assignments
from raytrain.config.reference import page
from raytrain.errors import InputError
from raytrain.stopping import Entropy, Fixed, Patience
from raytrain.store.names import rule_labels, slug
from raytrain.units import plan_members, plan_trials

ROOT = Path(__file__).parents[2]


def from_set(*assignments, job="grid", config=None):
    return load_settings(job, config, parse_assignments(assignments))


def from_text(tmp_path, text, encoding="utf-8"):
    (tmp_path / "settings.yaml").write_bytes(text.encode(encoding))
    return load_settings("grid", tmp_path / "settings.yaml")


@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")])
def test_values_mean_what_was_typed_however_the_file_was_saved(tmp_path, newline, encoding):
    lines = ["grid:", "  learning_rates: [1e-3, .002]", "  paired: no", "data:", "  positive_class: 007", "resources:"]
    settings = from_text(tmp_path, newline.join(lines), encoding)
    assert (settings.grid.learning_rates, settings.grid.paired) == ((0.001, 0.002), False)
    assert settings.data.positive_class == "007"


def test_set_changes_one_key_of_a_files_section_and_takes_lists_and_patterns_as_typed():
    settings = from_set(
        "grid.architectures=aoctnet,timm:resnet18",
        "grid.stoppers=[patience, {rule: fixed, epochs: 6}]",
        r"data.group_pattern=[a-z]+: (\d+)",
        config={"grid": {"max_epochs": 9}},
    )
    assert settings.grid.architectures == ("aoctnet", "timm:resnet18")
    assert (settings.grid.stoppers, settings.grid.max_epochs) == ((Patience(), Fixed(6)), 9)
    assert settings.data.group_pattern == r"[a-z]+: (\d+)"


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("grid.max_epoch=3", "Unknown setting grid.max_epoch. Did you mean grid.max_epochs?"),
        ("gird.max_epochs=3", "Did you mean grid?"),
        ("image_size=64", "Did you mean data.image_size?"),
        ("grid.stoppers=[{rule: fixed, epoch: 3}]", "Did you mean grid.stoppers.epochs?"),
        ("grid.stoppers=[{rule: entropy, epochs: 3}]", "grid.stoppers.epochs is not a setting of that rule"),
        ("grid.stoppers=patiense", "Did you mean patience?"),
        ("grid.stoppers=[{rule: patience, patience: 0}]", "grid.stoppers.patience cannot be '0'"),
        ("grid.learning_rates=[0.001, 1e-3]", "grid.learning_rates: 0.001 is listed twice"),
        ("grid.learning_rates=0,001", "grid.learning_rates cannot be '0': it should be greater than 0"),
        ("grid.learning_rates=[nan]", "grid.learning_rates cannot be 'nan'"),
        ("grid.architectures=[]", "the list is empty"),
        ("grid.max_epochs=ten", "grid.max_epochs cannot be 'ten': it should be a valid integer."),
        ("precision=half", "'auto', 'fp32', 'bf16' or 'fp16'"),
        ("resources.gpus_per_trial=2", "resources.gpus_per_trial cannot be '2': it should be 'auto', or less than or"),
        ("ensemble.members=[{name: resnet18, weight: a.pt}]", "Did you mean ensemble.members.weights?"),
        ("ensemble.members=[{alias: a}]", "ensemble.members.name is required"),
        ("data.channels=2", "data.channels is 2"),
        ("grid=3", "grid is a section"),
        ("grid.max_epochs", "--set takes KEY=VALUE"),
    ],
)
def test_a_bad_setting_gets_one_line_that_names_it(assignment, message):
    with pytest.raises(InputError) as error:
        from_set(assignment)
    assert message in str(error.value)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2", "seed is set twice"),
        ("grid:\n\tpaired: no", "line 2.*has a tab"),
        ("grid:\n\xa0\xa0paired:\xa0no\nseed: 1: 2", "no-break space"),
        ("seed:1", "space after each colon"),
    ],
)
def test_a_malformed_file_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        from_text(tmp_path, text)


@pytest.mark.parametrize("path", sorted((ROOT / "experiments").glob("*.yaml")), ids=lambda path: path.stem)
def test_every_experiment_loads_and_survives_being_written(path):
    job = "grid" if "\ngrid:" in path.read_text(encoding="utf-8") else "ensemble"
    settings = load_settings(job, path)
    assert load_settings(job, settings.written()) == settings


def test_the_papers_grid_has_720_trials_and_the_default_one_shares_360():
    paper, default = (plan_trials(load_settings("grid", file)) for file in (ROOT / "experiments/oct_paper.yaml", None))
    assert (len({trial.id for trial in paper}), len(default), sum(len(t.rules) for t in default)) == (720, 360, 720)
    assert {(tuple(t.rules), t.cell.trained_on) for t in paper} == {
        ((Patience(),), "train"),
        ((Entropy(),), "train+val"),
    }
    assert sorted({t.cell.learning_rate for t in paper}) == pytest.approx([0.001 * (k / 5 + 1) for k in range(30)])
    assert {trial.cell.seed for trial in paper} == {trial.cell.seed for trial in default}


def test_each_cell_has_its_own_seed_whatever_else_is_in_the_grid():
    many = plan_trials(from_set("grid.repeats=3"))
    (one,) = plan_trials(from_set("grid.architectures=octnet", "grid.learning_rates=0.004"))
    assert len({trial.cell.seed for trial in many}) == 1080
    assert one.cell in [trial.cell for trial in many]


def test_rules_are_labelled_by_name_unless_two_share_it():
    assert list(rule_labels([Patience(3), Fixed(6), Fixed()]).values()) == [
        "patience",
        "fixed(epochs=6)",
        "fixed(epochs=10)",
    ]


def test_names_that_differ_never_share_a_file_name():
    assert len({slug(name).lower() for name in ("a:b", "a/b", "a-b", "A-b", "../a-b")}) == 5


def test_inception_trains_longer_unless_the_epochs_are_set():
    def epochs(*assignments):
        return [member.recipe.finetune_epochs for member in plan_members(from_set(*assignments, job="ensemble"))]

    assert epochs() == [6] * 6
    assert epochs("ensemble.finetune_epochs=null") == [20, 20, 20, 20, 20, 30]
    assert epochs("ensemble.finetune_epochs=20") == [20] * 6


def test_a_members_own_settings_go_over_the_shared_ones():
    own = {"name": "resnet18", "alias": "b", "head_epochs": "2", "augmentation": {"vertical_flip": "true"}}
    ensemble = {"members": ["resnet18", own], "augmentation": {"horizontal_flip": False}, "stopper": "entropy"}
    settings = load_settings("ensemble", {"ensemble": ensemble})
    first, second = (member.recipe for member in plan_members(load_settings("ensemble", settings.written())))
    assert (first.head_epochs, second.head_epochs, second.stopper) == (30, 2, Entropy())
    assert (second.augmentation.horizontal_flip, second.augmentation.vertical_flip) == (False, True)


def test_the_settings_page_is_current():
    assert (ROOT / "docs/settings.md").read_text(encoding="utf-8") == page(), "run `make docs`"
    assert "|  |\n" not in page(), "every setting needs a docstring"


def test_a_null_override_resets_a_section_and_an_empty_section_in_a_file_does_not():
    own = {"resources": {"max_hours": 2}}
    assert load_settings("grid", own, {"resources": None}).resources.max_hours is None
    assert load_settings("grid", {"resources": None}, inherited=own).resources.max_hours == 2
