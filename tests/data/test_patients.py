import json
import re

import pytest
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, SecondaryCaptureImageStorage

from raytrain.errors import InputError
from raytrain.report.patients import describe_patients
from tests.data.samples import load, make, noise, said

PEOPLE = [(("ill", "well")[who % 2], who) for who in range(1, 13)]


def paths(form, variants=(1, 2)):
    """Each path with its true patient."""
    return {form.format(c=name, p=who, v=variant): who for name, who in PEOPLE for variant in variants}


def assert_true_patients(dataset, truth):
    table = dataset.table.assign(who=dataset.table.path.map(truth))
    assert table.group.nunique() == len(table[["group", "who"]].drop_duplicates()) == len(set(truth.values()))
    assert (table.groupby("who").split.nunique() == 1).all()


def write_dicoms(root, ids):
    for path, id_ in ids.items():
        file = Dataset()
        file.file_meta = FileMetaDataset()
        file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        file.SOPClassUID, file.SOPInstanceUID, file.PatientID = SecondaryCaptureImageStorage, "1.2.3", id_
        file.Rows = file.Columns = 12
        file.BitsAllocated, file.BitsStored, file.HighBit, file.PixelRepresentation = 8, 8, 7, 0
        file.SamplesPerPixel, file.PhotometricInterpretation = 1, "MONOCHROME2"
        file.PixelData = noise(path).tobytes()
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        file.save_as(root / path, enforce_file_format=True)
    return root


def manifest(root, spell, heading="patient"):
    truth = paths("{p}_{v}.png")
    rows = [f"{path},{who % 2},{spell(who, path.endswith('_2.png'))}" for path, who in truth.items()]
    (make(root, *truth) / "labels.csv").write_text("\n".join([f"path,label,{heading}", *rows]))
    return root / "labels.csv", truth


CATEGORIES = [
    ("40X", "100X", "200X", "400X"),
    ("40", "100", "200"),
    ("CC", "MLO"),
    ("PA", "AP", "lateral"),
    ("T1", "T1ce", "T2", "FLAIR"),
    ("2019", "2020", "2021"),
    ("site1", "site2", "site3", "site4", "site5"),
    ("ductal", "lobular", "mucinous"),
]


@pytest.mark.parametrize("folders", CATEGORIES)
def test_folders_that_are_not_patients_are_refused_and_a_pattern_mends_it(tmp_path, folders):
    truth = paths("{c}/{v}/x{p}.png", folders)
    with pytest.raises(InputError, match=r"subtypes.* data.group_pattern|data.group_pattern.* subtypes"):
        load(make(tmp_path, *truth))
    assert_true_patients(load(tmp_path, group_pattern=r"x(\d+)\.png"), truth)


def test_magnifications_named_after_their_class_are_not_patients(tmp_path):
    with pytest.raises(InputError, match="look like views, magnifications"):
        load(make(tmp_path, *paths("{c}/{c}_{v}X/{p}.png", (40, 100, 200))))


def test_breakhis_names_give_the_patient_below_subtype_folders(tmp_path):
    named = paths("{c}/{c}_{v}/SOB_B_A-14-{p}-40-001.png", ("adenosis", "tubular"))
    truth = {path.replace("ill/", "malignant/").replace("well/", "benign/"): who for path, who in named.items()}
    assert_true_patients(load(make(tmp_path, *truth)), truth)


def test_subtypes_in_a_given_split_are_not_patients(tmp_path):
    make(tmp_path, *(f"{split}/{path}" for split in ("train", "test") for path in paths("{c}/{c}_{v}/{p}.png", "abc")))
    with pytest.raises(InputError, match=r"\(ill_a, ill_b, ill_c and 3 more\), but these look like"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("form", "variants"),
    [
        ("{c}/{p}/{v}.png", (1, 2)),
        ("{c}/TCGA-{p:04}/{v}/1.png", ("T1", "T2")),
        ("{c}/{p:03}/{v}/1.png", (1, 2)),
        ("{c}/{v}/{p}/1.png", ("CC", "MLO")),
        ("{c}/{v}/patient{p}_{v}.png", ("CC", "MLO")),
        ("{c}/{v}/P{p:03}.png", ("40X", "100X")),
        ("{c}/P_{p:03}_{v}/1.png", ("LEFT_CC", "RIGHT_MLO")),
        ("{c}/patient{p}_visit{v}/1.png", (1, 2)),
        ("{c}/{v}{p}/1.png", ("P", "P00")),
        ("{c}/p{p}/{c}-{p}-{v}.png", (1, 2)),
        ("{c}/p{p}/{c}-{p}{v}-1.png", (1, 2)),
        ("{c}/{v}X/SOB_B_A-14-22{p}AB-{v}-001.png", (40, 100)),
        ("v1/breast/{c}/SOB/{c}osis/SOB_M_DC_14-{p}{v}/40X/SOB_M_DC-14-{p}{v}-40-001.png", ("AB", "CD")),
    ],
)
def test_the_true_patients_are_found_in_folders_and_names(tmp_path, form, variants):
    truth = paths(form, variants)
    assert_true_patients(load(make(tmp_path, *truth)), truth)


def test_a_name_and_a_folder_that_disagree_are_refused_with_a_pattern_for_each(tmp_path):
    truth = paths("{c}/patient_{p}/{c}-{v}-{p}.png", range(4))
    with pytest.raises(InputError, match=r"disagree: .* names \(0, 1, 2 .*\(patient_1") as refusal:
        load(make(tmp_path, *truth))
    pattern = re.search("'([^']+)' for the subfolders", str(refusal.value))[1]
    assert_true_patients(load(tmp_path, group_pattern=pattern), truth)


@pytest.mark.parametrize("form", ["Anonymous", "0", "study7", "{c}", "{p}-{v}"])
def test_anonymised_dicom_ids_give_way_to_patient_folders(tmp_path, form):
    ids = {f"{c}/p{p}/{v}.dcm": form.format(c=c, p=p, v=v) for c, p in PEOPLE for v in (1, 2)}
    assert_true_patients(load(write_dicoms(tmp_path, ids)), paths("{c}/p{p}/{v}.dcm"))


def test_dicom_ids_serve_where_the_folders_are_views_unless_each_file_has_its_own(tmp_path):
    truth = paths("{c}/{v}/{p}.dcm", ("CC", "MLO"))
    padded = {path: f"{who:0{3 if 'CC' in path else 1}}" for path, who in truth.items()}
    assert_true_patients(load(write_dicoms(tmp_path, padded)), truth)
    with pytest.raises(InputError, match="look like views"):
        load(write_dicoms(tmp_path, {path: f"A{number}" for number, path in enumerate(truth)}))


def test_an_id_for_each_file_is_not_vouched_for(tmp_path):
    dataset = load(write_dicoms(tmp_path, {path: f"A{n}" for n, path in enumerate(paths("{c}/{p}_{v}.dcm"))}))
    assert "in effect by image" in said(dataset)
    assert "in effect by image" in describe_patients(dataset.audit)


@pytest.mark.parametrize("forms", [("P{:03}", "P{}"), ("{:04}", "{}.0"), ("ab-{}", "AB_0{}"), ("1-{:02}", "01/{}")])
def test_two_spellings_of_an_id_are_one_patient(tmp_path, forms):
    source, truth = manifest(tmp_path, lambda who, is_second: forms[is_second].format(who))
    assert_true_patients(load(source), truth)


def test_ids_whose_digits_are_divided_differently_stay_apart(tmp_path):
    source, truth = manifest(tmp_path, lambda who, _: {1: "1-12", 2: "11-2", 3: "112", 4: "100"}.get(who, who))
    assert_true_patients(load(source), truth)


@pytest.mark.parametrize("filler", ["unknown", "n/a", "N.A.", "NaN", "NULL", "None", "?", "-", "-1", "0", "9999"])
def test_a_placeholder_is_not_a_patient(tmp_path, filler):
    with pytest.raises(InputError, match=f"missing for 8 of 24 .* not a patient: '{re.escape(filler)}'"):
        load(manifest(tmp_path, lambda who, _: filler if who > 8 else who)[0])


def test_a_folder_called_unknown_is_not_a_patient(tmp_path):
    with pytest.raises(InputError, match="not a patient: 'unknown'"):
        load(make(tmp_path, *paths("{c}/p{p}/{v}.png"), "ill/unknown/1.png"))


@pytest.mark.parametrize("form", ["1.2345{}E+11", '"1,2345{}E+11"', "12345{}000000"])
def test_ids_that_a_spreadsheet_rounded_are_refused(tmp_path, form):
    with pytest.raises(InputError, match="spreadsheet has rounded"):
        load(manifest(tmp_path, lambda who, _: form.format(who // 2))[0])


def test_a_group_column_of_study_arms_is_not_taken_for_patients(tmp_path):
    source, _ = manifest(tmp_path, lambda who, _: ("drug", "placebo", "diet")[who % 3], "Group")
    with pytest.raises(InputError, match="do not look like patients"):
        load(source)


@pytest.mark.parametrize(
    ("id_", "message"),
    [("P7", "'P7' where the images have 'p007'"), ("n/a", "row 8: the patient is a placeholder"), ("1E+11", "rounded")],
)
def test_a_row_per_patient_is_refused_if_an_id_is_damaged(tmp_path, id_, message):
    rows = [f"{id_ if who == 7 else f'P{who:03}'},{name}" for name, who in PEOPLE]
    (make(tmp_path, *paths("P{p:03}/{v}.png")) / "labels.csv").write_text("\n".join(["patient,label", *rows]))
    with pytest.raises(InputError, match=message):
        load(tmp_path / "labels.csv")


@pytest.mark.parametrize(
    ("form", "claim"),
    [
        ("{c}/{c}-77{p}-{v}.png", "inferred from CLASS-patient-n file names, and no other source confirmed them"),
        ("{c}/p77{p}/{c}-77{p}-{v}.png", "and agreed with the subfolders of each class"),
        ("{c}/77{p}_{v}.png", "a patient may be in several sets"),
    ],
)
def test_the_report_says_where_ids_came_from_and_what_confirmed_them(tmp_path, form, claim):
    audit = load(make(tmp_path, *paths(form))).audit
    assert claim in describe_patients(audit)
    assert "771" not in json.dumps(audit)


def test_nothing_is_claimed_for_the_ids_of_an_older_run():
    assert "not checked" in describe_patients({"patients_from": "DICOM PatientID", "leakage_kept": False})
