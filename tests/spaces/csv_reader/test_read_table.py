import csv
import io
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hbtorch import CsvWarning, DuelOptimizer, Pool, read_pool, read_table
from hbtorch.spaces.csv_reader import read_columns, rows


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        path = tmp_path / "items.csv"
        path.write_bytes(text.encode())
        return read_table(path, **options)

    return read


def rewrite_csv(text, cell=str, row=list, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(
        row([cell(each) for each in cells]) for cells in csv.reader(io.StringIO(text))
    )
    return out.getvalue()


def group_thousands(cell):
    return f"{float(cell):,}" if re.fullmatch(r"[-\d.]+", cell) else cell


def format_german(cell):
    return cell if cell[0].isalpha() else group_thousands(cell).translate(str.maketrans(".,", ",."))


def test_a_clean_file(teas):
    table = read_table(teas, judge="rating")
    assert table.pool.names == ["leaves", "origin=India", "origin=Japan", "origin=Kenya", "price"]
    assert table.pool.labels[1:3] == ["Earl Grey, strong", "Crème"]
    assert table.pool.choices[:2].tolist() == [[1200, 0, 1, 0, 12.5], [950, 1, 0, 0, 6.75]]
    assert table.scores.tolist() == [7.25, 5.5, 3.1, 9.4, 4.75, -1.2]
    assert "rating" not in table.details
    pool = read_pool(teas, ignore=["Rating"])
    assert isinstance(pool, Pool)
    assert np.array_equal(pool.choices, table.pool.choices)


EQUIVALENT_FORMS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "old line ends": lambda text: text.replace("\n", "\r"),
    "tabs": lambda text: rewrite_csv(text, delimiter="\t"),
    "decimal commas": lambda text: rewrite_csv(text, format_german, delimiter=";"),
    "quoted decimal commas": lambda text: rewrite_csv(text, format_german),
    "thousands": lambda text: rewrite_csv(text, group_thousands),
    "separator line": lambda text: "sep=;\n" + rewrite_csv(text, delimiter=";"),
    "pipes": lambda text: rewrite_csv(text, delimiter="|"),
    "declared pipes": lambda text: "sep=|\n" + rewrite_csv(text, delimiter="|"),
    "declared colons": lambda text: '"SEP=:"\n' + rewrite_csv(text, delimiter=":"),
    "bracketed negative": lambda text: text.replace("-1.2", "(1.2)"),
    "trailing minus": lambda text: text.replace("-1.2", "1.2-"),
    "titles": lambda text: "Teas,,,,\nExported,today\n\n" + text,
    "blank rows": lambda text: text.replace("\nAssam", "\n,,,,\n  \nAssam") + ",,,,\n",
    "margins": lambda text: rewrite_csv(text, row=lambda cells: ["", *cells, ""]),
    "column order": lambda text: rewrite_csv(text, row=reversed),
    "spaces": lambda text: rewrite_csv(text, " {} ".format),
    "spelling": lambda text: text.replace("Gyokuro,Japan", "Gyokuro,JAPAN."),
    "typography": lambda text: text.replace("-1.2", "−１.2").replace("è", "e\u0300"),
    "units": lambda text: re.sub(r"(India|Japan|Kenya),", r"\1,$", text),
    "constant": lambda text: text.replace("\n", ",2026\n").replace("rating,2026", "rating,year"),
    "index": lambda text: "".join(f"{i or ''},{row}\n" for i, row in enumerate(text.splitlines())),
}


@pytest.mark.parametrize("change", EQUIVALENT_FORMS.values(), ids=EQUIVALENT_FORMS)
def test_other_spellings_give_the_same_study(teas, read, change):
    clean = read_table(teas, judge="rating")
    table = read(change(teas.read_text("utf-8")), judge="rating")
    assert (table.pool.names, table.pool.labels) == (clean.pool.names, clean.pool.labels)
    assert np.array_equal(table.pool.choices, clean.pool.choices)
    assert np.array_equal(table.scores, clean.scores)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("4.2", "inf", r"line 4, column 'price': 'inf' is not a number.*Correct it"),
        ("4.2", "1e999", r"line 4, column 'price': '1e999' is not a number"),
        ("4.2", "about 4", r"line 4, column 'price': 'about 4' is not a number"),
        ("4.2", '"4,2"', r"line 4, column 'price': '4,2' is not a number"),
        ("4.2", "4.2 kg", r"line 4, column 'price': '4.2 kg' has another unit"),
        ('"Earl Grey, strong"', "Earl Grey, strong", r"line 3.*no name.*quotes"),
        ('strong"', "strong", r"line 3.*quotation marks"),
        ("leaves", "price", r"line 1: two columns are called"),
        ("leaves", "Price", r"two columns are called 'price'"),
        ("name,origin,price,leaves,rating\n", "", r"'Sencha' may be the column names.*no-header"),
    ],
)
def test_errors_name_the_line_the_value_and_the_fix(teas, read, old, new, message):
    with pytest.raises(ValueError, match=message):
        read(teas.read_text("utf-8").replace(old, new))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "two items or more"),
        ("size\n1\n", {}, "two items or more"),
        ("a,b\n1,x\n1,x\n", {}, "no column describes"),
        ("a\n1\n2\n", {"judge": "b"}, "no column 'b'. The columns are 'a'"),
        ("a\n1\n2\n", {"judge": "a", "ignore": ["a"]}, "two options"),
        ("a\n1\n2\n", {"encoding": "klingon"}, "klingon"),
        ("a\n1\n2\n", {"decimal": ";"}, "decimal must be"),
        ("a\n1\n2\n", {"delimiter": "tab"}, "one character"),
        ("day\n13/02/2026\n02/14/2026\n1/2/2026\n", {}, "line 2.*day or the month"),
        ("day\n2026-02-01\n2026-02-30\n", {}, "line 3.*not a date"),
        ("day\n2026-02-01\n5\n", {}, "line 3.*not a date"),
        ("length\n3:45\n4\n", {}, "line 3.*not a duration"),
        ("day\n01/02/2026\n03/02/2026\n", {}, "line 2.*YYYY-MM-DD"),
        ("a\n" + "\n".join(map(str, range(201))), {"categorical": ["a"]}, "limit is 200"),
    ],
)
def test_invalid_input_raises(read, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(text, **options)


def test_an_ambiguous_decimal_mark_is_never_guessed(read):
    text = "name;mass\na;1.234\nb;2.500\n"
    with pytest.raises(ValueError, match=r"line 2.*may be 1\.234 or 1234.*'decimal'"):
        read(text)
    assert read(text, decimal=",").pool.choices[:, 0].tolist() == [1234, 2500]
    assert read(text, decimal=".").pool.choices[:, 0].tolist() == [1.234, 2.5]
    assert read("mass;price\n1.234;0,5\n2.500;1\n").pool.choices[:, 0].tolist() == [1234, 2500]


def test_a_given_decimal_mark_is_obeyed(read):
    with pytest.raises(ValueError, match=r"line 3.*'2\.5' is not a number"):
        read("mass\n1.234\n2.5\n", decimal=",")


def test_other_encodings_are_named_by_the_user(teas):
    teas.write_bytes(teas.read_text("utf-8").encode("cp1252"))
    with pytest.raises(ValueError, match=r"UTF-8.*'encoding'"):
        read_pool(teas)
    assert read_pool(teas, encoding="cp1252").labels[2] == "Crème"


def test_a_huge_file_is_rejected_before_reading(teas, monkeypatch):
    monkeypatch.setattr(rows, "MAX_BYTES", 10)
    with pytest.raises(ValueError, match="exceeds the limit"):
        read_pool(teas)


def test_roles(read):
    text = "id,shop_id,index,day,zip,url\n7,1,1.5,2026-01-01,10,a\n8,1,1.3,2026-01-03,20,b\n"
    table = read(text + "9,5,1.4,2026-01-04,10,c\n", categorical=["zip"])
    assert table.roles == {
        "ids": ["id"],
        "categories": ["shop_id", "zip"],
        "numbers": ["index", "day"],
        "label": ["url"],
    }
    assert table.pool.names == ["day", "index", "shop_id=5", "zip=20"]
    assert np.diff(table.pool.choices[:, 0]).tolist() == [2, 1]


@pytest.mark.parametrize(
    "text",
    [
        "name\nUp\nJaws\nAlien\n",
        "name\nUp\nJaws\nJaws\n",
        "name,size\na,2\nb,1\nc,1\n",
    ],
)
def test_items_with_equal_features_are_distinguished(read, text):
    for ranking in ((2, 1, 0), (1, 2, 0)):
        optimizer = DuelOptimizer(choices=read(text).pool, seed=0)
        for _ in range(10):
            optimizer.tell_ranking(*ranking)
        assert optimizer.best() == ranking[0]
        assert optimizer.model.duel_probability(*optimizer.coordinates(ranking[:2])[:, None]) > 0.6


@pytest.mark.parametrize(
    "text",
    [
        "Up\nJaws\nAlien\nHeat\n",
        "417\n283\n905\n112\n",
        "Up,Pixar\nJaws,Universal\nCars,Pixar\nHeat,Warner\n",
        "Up,2009-05-29\nJaws,1975-06-20\nCars,2006-06-09\nHeat,1995-12-15\n",
    ],
)
def test_a_first_item_never_becomes_the_header(read, text):
    with pytest.raises(ValueError, match=r"column names or the first item.*header=False"):
        read(text)
    assert read(text, header=False).pool.size == 4
    assert read(text, header=True).pool.size == 3


@pytest.mark.parametrize(
    ("header", "options"),
    [("Names\n", {}), ("film\n", {"label": "film"}), ("", {"header": False})],
)
def test_a_list_of_names(read, header, options):
    assert read(f"{header}Up\nJaws\nAlien\n", **options).pool.labels == ["Up", "Jaws", "Alien"]


@pytest.mark.parametrize("name", ["code", "Sample", "blind_code", "Sample No.", "sampleID"])
def test_blind_codes_are_labels(read, name):
    pool = read(f"{name},sugar,remark\n417,5,a\n283,8,b\n905,6,c\n").pool
    assert (pool.labels, pool.names) == (["417", "283", "905"], ["sugar"])
    pool = read(f"name,{name},sample size\na,417,5\nb,283,8\nc,905,6\n").pool
    assert (pool.labels, pool.names) == (["a", "b", "c"], ["sample size"])


def test_leading_zeros_mark_codes(read):
    assert read("wine,acid\n017,5\n283,8\n").pool.labels == ["017", "283"]


@pytest.mark.parametrize(
    ("cells", "expected_difference"),
    [
        (("3:45", "1:02:03.5"), 3498.5),
        (("2026/03/04", "2026/04/03"), 30),
        (("04/03/2026", "14/03/2026"), 10),
        (("3/4/26", "3/14/26"), 10),
        (("4.3.2026", "14.3.2026 12:00"), 10.5),
        (("4 Mar 2026", '"March 14, 2026"'), 10),
        (("2026-02", "Mar 2026"), 28),
        (("2026-03-04T00:00+01:00", "2026-03-04T05:00Z"), 0.25),
        (("6:00 AM", "6:00 pm"), 0.5),
    ],
)
def test_dates_and_durations_are_numbers(read, cells, expected_difference):
    choices = read("name,time\na,{}\nb,{}\n".format(*cells)).pool.choices
    assert choices[1, 0] - choices[0, 0] == pytest.approx(expected_difference)


def test_a_column_of_unparsed_numbers_is_reported(read):
    with pytest.warns(CsvWarning, match="'steep' is not modelled.*'3-4'"):
        read("name,steep,price\na,3-4,1\nb,5-6,2\n")


@pytest.mark.parametrize("cell", ["", "n/a", "NA", "NaN", "-", "#DIV/0!"])
def test_a_missing_number_is_the_median_and_is_reported(teas, read, cell):
    with pytest.warns(CsvWarning, match=r"line 4, column 'price'.*median, 12\.5"):
        pool = read(teas.read_text("utf-8").replace("4.2", cell)).pool
    prices = pool.choices[:, pool.names.index("price")]
    assert prices.tolist() == [12.5, 6.75, 12.5, 31.9, 5.1, 18.25]


def test_check_marks_among_blanks_are_categories(read):
    with pytest.warns(CsvWarning, match="line 3, 5, column 'organic'"):
        pool = read("name,organic\na,1\nb,\nc,1\nd,\n").pool
    assert pool.choices.T.tolist() == [[1, 0, 1, 0]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("-1.2\n", "-1.2\nTotal,,78.7,21450,28.8\n", "line 8 .* summary"),
        ("-1.2\n", "-1.2\n\nPrices of March\n", "line 9 .* comment"),
        ("Assam", "# cheap\nAssam", "line 6 .* comment"),
        ("Assam", "name,origin,price,leaves,rating\nAssam", "line 6 .* repeated header"),
        ("Sencha", "-,,-,-,-\nSencha", "line 2 .* without values"),
        ("Sencha", ",,EUR,per kg,\nSencha", "line 2 .* units"),
    ],
)
def test_annotation_rows_are_skipped_and_reported(teas, read, old, new, message):
    with pytest.warns(CsvWarning, match=message):
        pool = read(teas.read_text("utf-8").replace(old, new)).pool
    assert np.array_equal(pool.choices, read_pool(teas).choices)


def test_a_row_of_units_may_start_in_the_first_column(read):
    with pytest.warns(CsvWarning, match="units"):
        assert read("mass,price\nkg,\n1,5\n2,7\n").pool.size == 2


def test_columns_are_read_as_text_with_line_numbers(tmp_path):
    path = tmp_path / "answers.csv"
    path.write_text("Session 1\n\nwinner;loser\n007;1,5\n\na;b\nc;d\n")
    (winners, losers), delimiter = read_columns(path)
    assert (winners.name, winners.cells, winners.lines) == ("winner", ["007", "a", "c"], [4, 6, 7])
    assert (losers.cells[0], delimiter) == ("1,5", ";")


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    labels=st.lists(st.text('aé茶 ,;|\t"', max_size=6), min_size=3, max_size=8),
    delimiter=st.sampled_from(",;|\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    seed=st.integers(0, 2**32),
)
def test_what_the_csv_module_writes_is_read_back(
    tmp_path_factory, labels, delimiter, quoting, seed
):
    labels = [f"<{label}>{index}" for index, label in enumerate(labels)]
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(len(labels), 2)) * 10.0 ** rng.integers(-9, 9, 2)
    path = tmp_path_factory.mktemp("round_trip") / "items.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, quoting=quoting)
        writer.writerows([("name", "a", "b"), *zip(labels, *values.T.tolist(), strict=True)])
    pool = read_pool(path)
    assert (pool.labels, pool.choices.tolist()) == (labels, values.tolist())
