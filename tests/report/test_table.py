import csv

import numpy as np
import pytest

from striate.report.table import Table


def read_back(value, directory):
    Table("table", ["name", "other"], [(value, 1)]).save(directory / "table.csv")
    with (directory / "table.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))[1][0]


@pytest.mark.parametrize(
    "name", ["-45", "+3", "-0.5", "-.5", "-1e-3", "-45deg", "-45°", "+10 percent", "-", "a=b", 'é, "q"\n', "<b>"]
)
def test_safe_name_reads_back_unchanged(name, tmp_path):
    assert read_back(name, tmp_path) == name


@pytest.mark.parametrize("name", ["=1+1", "-1+1", "+A1", "-SUM(A1)", "@name", " =1", "\t=1", "-2|x!A0", "-45\n=1"])
def test_formula_stays_text(name, tmp_path):
    assert read_back(name, tmp_path) == "'" + name


def test_numbers_are_plain_and_nan_is_empty(tmp_path):
    assert [read_back(value, tmp_path) for value in (-1.5, np.float32(0.25), np.nan, None)] == ["-1.5", "0.25", "", ""]
