import io

import pandas as pd
import pytest

from raytrain.files import csv_text, redact, replacing


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at http://me:p@ss@host:5000/x now", "at http://host:5000/x now"),
        ("'postgresql://db/mlflow?user=me&password=secret'", "'postgresql://db/mlflow'"),
        ("Did you mean s3://bucket/run? Ask me@example.org", "Did you mean s3://bucket/run? Ask me@example.org"),
    ],
)
def test_credentials_are_left_out_of_uris(text, shown):
    assert redact(text) == shown


def test_text_that_a_spreadsheet_would_run_gets_an_apostrophe():
    table = pd.DataFrame({"=a": ["=1+1", "@x", "-2+3", "+cmd", "-1", "-", "ok"], "number": [-1.5] * 7})
    read = pd.read_csv(io.StringIO(csv_text(table)))
    assert list(read["'=a"]) == ["'=1+1", "'@x", "'-2+3", "'+cmd", "-1", "-", "ok"]
    assert list(read.number) == [-1.5] * 7


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(ZeroDivisionError), replacing(tmp_path / "file") as scratch:
        scratch.write_text("new")
        raise ZeroDivisionError
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"file": "old"}
