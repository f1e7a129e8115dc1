"""The invariant of the table reader: the result equals the source numbers, or is a refusal."""

import csv
import io
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pgrun.core.errors import BadInput
from pgrun.storage.tables import read_table

SEPARATORS = [",", ";", "\t", "|", " "]
OTHER_NAMES = ["age", "tax", "wage growth", "wage (EUR)", "net wage", "wage, net", "wages"]
DEFECTS = ["empty cell", "missing cell", "total", "units", "unnamed index", "comment", "title"]


def read_wages(text, **options):
    Path("table.csv").write_bytes(text.encode())
    return read_table(Path("table.csv"), ["wage"], **options).columns(["wage"])[:, 0].tolist()


def format_number(thousandths, decimal_count, decimal_mark, thousands_mark):
    text = f"{thousandths / 1000:,.{decimal_count}f}"
    return text.translate({ord("."): decimal_mark, ord(","): thousands_mark})


def format_rows(rows, separator):
    if separator == "aligned":
        return "".join("".join(f"{cell:>16}" for cell in row) + "\n" for row in rows)
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(rows)
    return text.getvalue()


@st.composite
def generate_table(draw):
    """Return the text of a table, and its wages, or None if no correct result exists."""
    separator = draw(st.sampled_from([*SEPARATORS, "aligned"]))
    # No program separates with commas and writes 1000 as 1.000.
    marks = [(".", ""), (".", ","), (",", ""), (",", "\xa0")] + [(",", ".")] * (separator != ",")
    decimal_mark, thousands_mark = draw(st.sampled_from(marks))
    names = draw(st.lists(st.sampled_from(OTHER_NAMES), max_size=3, unique=True))
    names = draw(st.permutations(names + ["wage"] * (not names or draw(st.integers(0, 5)) > 0)))
    assume(names != ["wage, net"])  # With decimal commas, it equals a valid table of two columns.
    row_count, columns, wages = draw(st.integers(2, 5)), [], None
    for name in names:
        decimal_count = draw(st.sampled_from([0, 0, 1, 3]))
        integers = st.integers(-20, 20) | st.integers(1000, 3000) | st.integers(0, 2_000_000)
        values = draw(st.lists(integers, min_size=row_count, max_size=row_count))
        values = [value * 10 ** (3 - decimal_count) for value in values]
        columns.append(
            [format_number(x, decimal_count, decimal_mark, thousands_mark) for x in values]
        )
        wages = [value / 1000 for value in values] if name == "wage" else wages
    rows = [list(row) for row in zip(*columns, strict=True)]

    defect = draw(st.sampled_from(DEFECTS + [None] * 4))
    row, column = draw(st.integers(0, row_count - 2)), draw(st.integers(0, len(names) - 1))
    if defect in ("empty cell", "missing cell"):
        rows[row][column : column + 1] = [""] * (defect == "empty cell")
        wages = None if names[column] == "wage" else wages
    elif defect == "total":
        label = draw(st.sampled_from(["Total", "Yhteensä", ""]))
        names, rows = ["year", *names], [[str(i), *cells] for i, cells in enumerate(rows)]
        rows.append([label, *rows[0][1:]])
    elif defect == "units":
        rows.insert(0, ["EUR"] * len(names))
    elif defect == "unnamed index":
        names = [""] * (separator == "aligned" or draw(st.booleans())) + names
        rows = [[str(i), *cells] for i, cells in enumerate(rows)]
    lines = format_rows([names, *rows], separator).splitlines(keepends=True)
    if defect == "comment":
        lines.insert(row + 1, "# wage in EUR\n")
    elif defect == "title":
        lines.insert(0, draw(st.sampled_from(["Wage\n\n", "Wage by age\n", "# wage, by age\n"])))
    return "".join(lines), wages


@settings(max_examples=300)
@given(generate_table())
def test_a_table_is_read_exactly_or_refused(table):
    text, expected = table
    try:
        actual = read_wages(text)
    except BadInput:
        return
    assert actual == expected


@settings(max_examples=100)
@given(
    values=st.lists(st.tuples(st.floats(-1e9, 1e9), st.floats(-1, 1)), min_size=1, max_size=6),
    separator=st.sampled_from(SEPARATORS),
    number_format=st.sampled_from(["%.18e", "%.3f", "%g", "%12.4f"]),
    column_count=st.sampled_from([1, 2]),
)
def test_savetxt_output_is_never_refused(values, separator, number_format, column_count):
    text, header = io.StringIO(), separator.join(["wage", "tax"][:column_count])
    np.savetxt(text, np.array(values)[:, :column_count], number_format, separator, header=header)
    assert read_wages(text.getvalue()) == [float(number_format % wage) for wage, _ in values]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# age wage tax\n25 1000 0.1\n26 2000 0.2\n", [1000, 2000]),
        ("wage\n1,5\n2,25\n3,75\n\n \n", [1.5, 2.25, 3.75]),
        ("wage\n1.250\n0.125\n", [1.25, 0.125]),
        ("wage,tax\n1.250,0.500\n", [1.25]),
        ("age,wage\n25,1.250\n", [1.25]),
        ("wage\ttax\n1.250\t0.500\n", [1.25]),
        ("month;wage\n01.2026;1,5\n10.2026;2,5\n", [1.5, 2.5]),
        ("age;wage\n25;1'000.5\n65+;2 000\n", [1000.5, 2000]),
        ("   age  wage\n0   25  1000\n1   26  2000\n", [1000, 2000]),
        ("   wage\n0  1000\n1  2000\n", [1000, 2000]),
        ('"wage growth" wage\n1 1000\n', [1000]),
        ("Wage by age\nage wage tax\n# gross pay\n25 1000 0.1\n", [1000]),
        ('age,wage\n25,1000\n# 5" tall\n\n26,2000\n', [1000, 2000]),
        ('note,wage\n"two\nlines",1000\n,2000\n', [1000, 2000]),
        ("wage,E[y|x]\n1000,0\n", [1000]),
        ("wage,\tage\n1000,\t25\n", [1000]),
        ("age;wage\n25;1000;\n", [1000]),
    ],
)
def test_unambiguous_tables_are_read(text, expected):
    assert read_wages(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("wage (EUR),age\n1000,25\n", "no column named wage. It has 'wage_(eur)', 'age'"),
        ("wage growth\n1.5\n", "no column named wage. It has 'wage_growth'"),
        ("wage, net;age\n1000,5;25\n", "no column named wage"),
        ("wage,Wage\n1,2\n", "more than one column named wage"),
        ("age wage growth\n25 1.5\n", "line 2: a cell is empty or missing: 2 cells under 3"),
        ("   wage growth\n0          1.5\n", "line 2: a cell is empty or missing"),
        ("age wage tax\n25 1.5 0.1\n26     0.2\n", "line 3: a cell is empty or missing"),
        ("age,wage,note\n25,1,000,\n", "line 2: 4 cells under 3 column names"),
        ("wage\n1000\n\n2000\n", "line 3: a cell is empty"),
        ('wage\n1000\n""\n', "line 3: a cell is empty"),
        ("wage\n1000\n#N/A\n2000\n", "line 3: '#N/A' is not a number"),
        ("age,wage\n25,1000\n#26,2000\n27,3000\n", "line 3: '#26' is not a number"),
        ("age;wage\n25;900\n26;1.000\n", "line 3: '1.000' is ambiguous"),
        ("month;wage\n09.2026;1.000\n10.2026;2.000\n", "line 2: '1.000' is ambiguous"),
        ("wage;tax\n1.000;0,5\n", "line 2: '1.000' is ambiguous"),
        ("wage\n1,000\n", "line 2: '1,000' is ambiguous"),
        ("wage\n0,1000\n1,2000\n", "may mark decimals or follow an index"),
        ('"wage"\n"1",1000\n', "line 2: the quotes are not valid"),
        ('wage,note\n1,"open\n2,b\n', "line 3: the quotes are not valid"),
        ("quarter,wage\nQ1,1\nQ2,2\nTotal,3\n", "line 4: 'Total' labels a row"),
        ("age,wage\nyears,1000\n25,1\n", "line 2: 'years' labels a row"),
        ("# wage by age\n# age pay tax\n25 1000 0.1\n", "lines 1 and 2 may be the header"),
        ("age pay tax\n# wage in euros\n25 1000 0.1\n", "no column named wage"),
        ("Wage by age\n# age wage tax\n25 1000 0.1\n", "may be the header"),
        ("PK\3\4\0\0\n", "is not a text file"),
    ],
)
def test_a_refusal_names_the_cause(text, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        read_wages(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("age;wage\n25;1.000\nTotal;2.000\n", [1, 2]),
        ('wage\n1\n""\n2\n', [1, 2]),
        ("wage,note\n1\n2,a\n", [1, 2]),
        ("wage growth\n1.5\n", [1.5]),
    ],
)
def test_the_copy_in_a_saved_run_keeps_its_values(text, expected):
    assert read_wages(text, is_new_run=False) == expected


def test_line_numbers_and_decimal_marks_apply_across_chunks():
    assert read_wages("wage\n1.000\n" + "1\n" * 70_000 + "0.5\n")[::70_001] == [1, 0.5]
    with pytest.raises(BadInput, match="line 70002: 'x' is not a number"):
        read_wages("wage\n" + "1\n" * 70_000 + "x\n")


def test_peak_memory_grows_by_less_than_ten_times_the_file_size():
    def measure_peak(row_count):
        Path("table.csv").write_text("wage,a,b,c,d,e,f,g\n" + "1,2,3,4,5,6,7,8\n" * row_count)
        tracemalloc.start()
        try:
            read_table(Path("table.csv"), ["wage"]).columns(["wage"])
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    baseline = measure_peak(20_000)
    assert measure_peak(60_000) - baseline < 10 * 40_000 * 16
