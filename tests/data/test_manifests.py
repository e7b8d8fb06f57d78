import unicodedata

import openpyxl
import pytest

from raytrain.errors import InputError
from tests.data.samples import classes, column, load, make, said, sizes

ROWS = [(f"scans/é{n:02}.png", ("NA", "None")[n % 4 // 2], f"{n // 2:03}") for n in range(24)]
BODY = [",".join(row) for row in ROWS]
CLEAN = "\n".join(["path,label,patient", *BODY]) + "\n"


@pytest.fixture
def write(tmp_path):
    make(tmp_path, *(path for path, _, _ in ROWS))

    def write(text, encoding="utf-8"):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        return tmp_path / "labels.csv"

    return write


def workbook(path, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    return path


def triples(dataset):
    return list(dataset.table[["path", "label", "group"]].itertuples(index=False, name=None))


SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "usual headings": CLEAN.replace("path,label,patient", " Image Path ,CLASS,Subject_ID"),
    "title and blank rows": "Study 4, final\n\n" + CLEAN.replace("\n", "\n,,\n"),
    "backslashes": CLEAN.replace("scans/", ".\\scans\\"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "bare names": CLEAN.replace("scans/", "").replace(".png", ""),
    "reversed and repeated": "\n".join(["path,label,patient", *BODY[::-1], BODY[3]]),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_manifest_as_people_save_it_reads_as_the_clean_one(write, form):
    dataset = load(write(SAVED[form]))
    assert triples(dataset) == ROWS
    assert dataset.table.equals(load(write(CLEAN)).table)


def test_absolute_paths_become_relative(write, tmp_path):
    assert triples(load(write(CLEAN.replace("scans/", f"{tmp_path}/scans/")))) == ROWS


@pytest.mark.parametrize(("encoding", "separator"), [("cp1252", ","), ("cp1252", ";"), ("utf-16", "\t")])
def test_a_manifest_in_one_of_excels_encodings_needs_no_setting(write, encoding, separator):
    assert triples(load(write(CLEAN.replace(",", separator), encoding))) == ROWS


@pytest.mark.parametrize(
    ("label", "encoding"), [("≥5", "utf-8"), ("5 €", "utf-8"), ("µ5", "cp1252"), ("ÄÖÜ", "cp1252")]
)
def test_labels_of_symbols_keep_their_spelling(tmp_path, label, encoding):
    rows = [f"{path},{label if path.startswith('ill') else '<5'}" for path in classes()]
    (make(tmp_path, *classes()) / "labels.csv").write_bytes("\n".join(["path,label", *rows]).encode(encoding))
    assert set(load(tmp_path / "labels.csv").classes) == {label, "<5"}


def test_another_encoding_is_refused_and_read_with_the_setting(tmp_path):
    rows = [f"{path},{'опухоль' if path.startswith('ill') else 'норма'}" for path in classes()]
    manifest = make(tmp_path, *classes()) / "labels.csv"
    manifest.write_bytes("\n".join(["path,label", *rows]).encode("cp1251"))
    with pytest.raises(InputError, match=r"not UTF-8, UTF-16 or cp1252.*data.encoding"):
        load(manifest)
    with pytest.raises(InputError, match="row 2 is not utf-8"):
        load(manifest, encoding="utf-8")
    assert load(manifest, encoding="cp1251").classes == ("норма", "опухоль")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("01.png,NA", "01.png,na", r"'NA' \(row 2\) and 'na' \(row 3\)"),
        ("01.png,NA", "01.png,NA.", "differ only in case, spaces or punctuation"),
        ("01.png,NA", "01.png,\uff2e\uff21", "differ only in case, spaces or punctuation"),
        ("01.png,NA", "01\0.png,NA", "Cannot read 1 file"),
        ("01.png,NA", "01.png, ", "row 3: the label is blank"),
        ("01.png,NA", "01.png,#N/A", "row 3: the label is blank"),
        ("01.png,NA,000", "01.png,NA,#REF!", "patient is missing for 1 of 24 images.*row 3"),
        ("01.png,NA,000", "01.png,NA,", "patient is missing for 1 of 24 images.*row 3"),
        ("01.png,NA", "01.png,NA,mild", "row 3 has 4 cells"),
        ("01.png,NA", '01.png,"NA', "row 3 cannot be read"),
        ("02.png", "01.png", "rows 3 and 4"),
        ("é01.png", "gone.png", r"scans/gone.png \(row 3\): no such file"),
        ("scans/", "elsewhere/", "data.image_root"),
        ("label", "grade", "data.label_column"),
        ("label,patient", "class,target", "several columns that could be the label"),
        ("patient", "split", "Use train, val, test"),
    ],
)
def test_a_faulty_manifest_is_refused_with_the_cause_and_row(write, old, new, message):
    with pytest.raises(InputError, match=message):
        load(write(CLEAN.replace(old, new)))


def test_a_given_split_is_kept_in_any_spelling(write):
    names = ["Training"] * 16 + ["valid"] * 4 + ["TEST"] * 4
    dataset = load(write("\n".join(["path,label,patient,split", *map(",".join, zip(BODY, names, strict=True))])))
    assert dataset.table["split"].tolist() == ["train"] * 16 + ["val"] * 4 + ["test"] * 4


def test_split_folders_stand_in_for_a_split_column(tmp_path):
    paths = [*classes("train/"), *classes("test/", 7)]
    (tmp_path / "labels.csv").write_text("path,label\n" + "\n".join(f"{p},{p.split('/')[1]}" for p in paths))
    assert sizes(load(make(tmp_path, *paths) / "labels.csv")) == (16, 4, 14)


def test_a_written_split_can_be_given_back(tmp_path):
    first = load(make(tmp_path, "cover.png", *classes()))
    first.table.to_csv(tmp_path / "splits.csv", index=False)
    assert column(load(tmp_path / "splits.csv", seed=1), "split") == column(first, "split")


def test_class_folders_take_their_patients_from_a_manifest_among_them(tmp_path):
    lines = [f"{path},x,p{index // 2}" for index, path in enumerate(classes())]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,patient", *lines]))
    dataset = load(make(tmp_path, *classes()))
    assert (dataset.classes, column(dataset, "group")["ill/3.png"]) == (("ill", "well"), "p1")


def test_a_workbook_is_read_as_excel_shows_it(write, tmp_path):
    rows = [["Ward 4"], [], ["Scan", "Finding 1", "Hospital no"]]
    path = workbook(tmp_path / "ward.xlsx", rows + [[p.removeprefix("scans/"), c, int(g)] for p, c, g in ROWS])
    book = openpyxl.load_workbook(path)
    for cell in book.active["C"]:
        cell.number_format = "000"
    book.save(path)
    dataset = load(path, path_column="scan", label_column="Finding 1", group_column="Hospital no", image_root="scans")
    assert triples(dataset) == [(path.removeprefix("scans/"), label, group) for path, label, group in ROWS]


@pytest.mark.parametrize("layout", ["{patient}/{n}.png", "2020/{patient}/1/{n}.png", "{patient}_{n}.png"])
def test_a_label_per_patient_is_joined_to_that_patients_images(tmp_path, layout):
    truth = {layout.format(patient=patient, n=n): str(patient % 2) for patient in range(1, 12) for n in (1, 2)}
    make(tmp_path, *truth, layout.format(patient=99, n=1))
    dataset = load(workbook(tmp_path / "ward.xlsx", [["Patient ID", "Diagnosis"], *([p, p % 2] for p in range(1, 14))]))
    assert column(dataset, "label") == truth
    assert (dataset.audit["rows_without_file"], dataset.audit["files_without_row"]) == (2, 1)
    assert "no image for 2 rows" in said(dataset)


def test_ids_that_lost_their_leading_zeros_are_named(tmp_path):
    make(tmp_path, *(f"{patient:02}/scan.png" for patient in range(5, 20)))
    with pytest.raises(InputError, match="row 2 has patient '5' where the images have '05'"):
        load(workbook(tmp_path / "ward.xlsx", [["patient", "label"], *([p, p % 2] for p in range(5, 20))]))


@pytest.mark.parametrize("start", ["C:\\Users\\me\\study\\", "\\\\server\\study\\", "/content/drive/scans/"])
def test_absolute_paths_from_another_machine_start_from_the_image_root(write, start):
    assert triples(load(write(CLEAN.replace("scans/", f"{start}scans/")))) == ROWS


def test_absolute_paths_of_two_folders_are_not_folded_into_one(write):
    with pytest.raises(InputError, match="None of the files"):
        load(write(CLEAN.replace("scans/é0", "/site/a/é0").replace("scans/", "/site/b/")), image_root="scans")


@pytest.mark.parametrize("heading", ["Pt ID", "PatientUID", "subj", "patient_id_anon", "Anonymised patient no"])
def test_abbreviated_and_anonymised_patient_columns_are_found(write, heading):
    assert triples(load(write(CLEAN.replace("patient", heading)))) == ROWS


def with_column(heading, values):
    return "\n".join([f"path,label,patient,{heading}", *map(",".join, zip(BODY, values, strict=True))])


def test_a_column_of_splits_is_used_under_any_heading(write):
    assert load(write(with_column("cohort", ["train"] * 16 + ["test"] * 8))).rows("test").tolist() == [*range(16, 24)]


def test_a_column_without_splits_is_refused_if_named_and_otherwise_not_announced(write):
    manifest = write(with_column("set", "A" * 16 + "B" * 8))
    assert "split is 'set'" not in said(load(manifest))
    with pytest.raises(InputError, match="the split is 'A', 'B'"):
        load(manifest, split_column="set")


def test_a_partly_filled_split_column_is_refused(write):
    with pytest.raises(InputError, match="row 2, 3: the split is blank"):
        load(write(with_column("split", [""] * 2 + ["test"] * 22)))


def test_split_folders_that_do_not_hold_every_image_are_not_dropped_silently(tmp_path):
    paths = [*classes("train/"), *classes("test/", 3), "extra/ill/0.png"]
    (tmp_path / "labels.csv").write_text("path,label\n" + "\n".join(f"{p},{p.split('/')[1]}" for p in paths))
    assert "split folders are not used" in said(load(make(tmp_path, *paths) / "labels.csv"))


def test_ids_that_differ_in_leading_zeros_are_one_patient(write):
    dataset = load(write(CLEAN.replace("03.png,None,001", "03.png,None,1")))
    assert len({"001", "1"} & set(dataset.table["group"])) == 1
    assert "leading zeros" in said(dataset)


def test_patient_subfolders_are_found_whatever_the_labels_case(tmp_path):
    paths = [f"{c}/{c}{p}/{n}.png" for c in ("Ill", "Well") for p in range(4) for n in range(2)]
    (tmp_path / "labels.csv").write_text("path,label\n" + "\n".join(f"{p},{p.split('/')[0].lower()}" for p in paths))
    assert column(load(make(tmp_path, *paths) / "labels.csv"), "group")["Ill/Ill2/1.png"] == "Ill2"


def test_a_manifest_among_class_folders_is_matched_loosely_or_its_fault_is_said(tmp_path):
    make(tmp_path, *(f"{c}/{c}{n}.png" for c in "ab" for n in range(8)))
    text = "image_id,dx,patient\n" + "\n".join(f"{c}{n},{c},é{c}{n // 2}" for c in "AB" for n in range(8))
    (tmp_path / "labels.csv").write_text(text, "utf-8")
    assert column(load(tmp_path), "group")["b/b5.png"] == "éB2"
    (tmp_path / "labels.csv").write_text(text, "cp1252")
    assert "Took no patients from a table" in said(load(tmp_path, encoding="utf-8"))
    with pytest.raises(InputError, match=r"data.group_column is 'patient'"):
        load(tmp_path, group_column="patient", encoding="utf-8")
