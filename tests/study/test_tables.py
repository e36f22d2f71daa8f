import io

import pytest

from hbtorch import Categorical, DuelOptimizer, Float, Integer, Pool
from tests.study.test_ask_and_tell import SQUARE, play

pandas = pytest.importorskip("pandas")
TEAS = pandas.DataFrame(
    {
        "name": ["x", "y", "z", "w"],
        "price": [1.5, 2.0, 2.0, 9.0],
        "leaf": ["green", "black", "black", "green"],
        "picked": pandas.to_datetime(["2020-01-01", "2021-01-01", "2021-01-01", "2022-01-01"]),
    }
)


@pytest.mark.parametrize("frame", [TEAS, TEAS.set_index("name"), TEAS.set_axis([9, 7, 5, 3])])
def test_a_data_frame_is_a_pool(frame, tmp_path):
    optimizer = DuelOptimizer(choices=frame, seed=0, autosave=tmp_path / "study.json")
    optimizer.tell(frame.iloc[2], frame.iloc[1])
    optimizer.tell("w", "x", 2)
    optimizer = DuelOptimizer.load(tmp_path / "study.json")
    assert optimizer.space.names == ["price", "leaf", "picked"]
    assert optimizer.history == [("choice", (2, 1)), ("choice", (3, 0, 2))]
    assert optimizer.space.label(optimizer.best()) == "w"
    assert optimizer.model.duel_probability(*optimizer.coordinates(["w", "x"])) > 0.5


def test_a_missing_cell_is_named():
    with pytest.raises(ValueError, match="row 1, column 'price'"):
        DuelOptimizer(choices=TEAS.assign(price=[1, None, 2, 3]))


def test_a_pandas_row_is_an_item_of_named_bounds():
    optimizer = DuelOptimizer({"price": Float(0, 9), "leaf": Categorical(["green", "black"])})
    optimizer.tell(TEAS.iloc[0], TEAS.iloc[1])
    assert optimizer.history[0].items[1] == {"price": 2.0, "leaf": "black"}


def test_a_csv_file_imports_with_ties_and_judges():
    table = pandas.read_csv(io.StringIO("winner,loser,tie,judge\nx,y,,1\nz,w,yes,\nw,x,no,2\n"))
    optimizer = DuelOptimizer(choices=TEAS)
    optimizer.import_answers(table)
    assert optimizer.history == [("choice", (0, 1)), ("tie", (2, 3)), ("choice", (3, 0))]
    assert [record.judge for record in optimizer.history] == [1, None, 2]


@pytest.mark.parametrize(
    "space",
    [
        {"choices": TEAS},
        {"choices": Pool([[0], [1], [2], [3]], ["3", "2", "1", "0"])},
        {"bounds": SQUARE},
        {"bounds": {"n": Integer(0, 9), "c": Categorical(["a", None, 2.5])}},
    ],
)
@pytest.mark.parametrize("convert", [list, pandas.DataFrame])
def test_exported_answers_import_unchanged(space, convert):
    source, target = (DuelOptimizer(**space, seed=0) for _ in range(2))
    play(source, 2, str, q=3)
    source.tell_ranking(*source.ask(3), judge="expert")
    source.tell(*source.ask(), judge=3, strength=2)
    source.tell_tie(*source.ask())
    source.skip(*source.ask())
    source.tell_value(source.best(), 2.0, 0.25)
    source.tell_invalid(source.best())
    target.import_answers(convert(source.get_answers()))
    actual, expected = ([r | {"time": 0} for r in each.get_answers()] for each in (target, source))
    assert actual == expected
    assert len(target.history) == 8


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"winner": "7", "loser": "nobody"}, "nobody"),
        ({"winner": "7"}, "'loser'"),
        ({"winner": "7", "loser": "7"}, "same item twice"),
        ({"winner": "7", "loser": "8", "tie": "perhaps"}, "tie must"),
        ({"winner": 7, "loser": 1}, "both a row index and the label"),
    ],
)
def test_an_invalid_row_is_named_and_nothing_is_imported(row, message):
    optimizer = DuelOptimizer(choices=["7", "8", "1"])
    with pytest.raises(ValueError, match=f"Row 1 of table.*{message}"):
        optimizer.import_answers([{"winner": 7, "loser": 8}, row])
    assert optimizer.history == []
