import itertools

import pytest

from hbtorch import Categorical, DuelOptimizer, Float

BOUNDS = {"sugar": Float(0, 10), "fizz": Categorical(["still", "light", "sparkling"])}
ITEMS = [{"sugar": s, "fizz": f} for s, f in itertools.product(range(11), BOUNDS["fizz"].choices)]


def create_frame():
    return pytest.importorskip("pandas").DataFrame(ITEMS)


@pytest.mark.parametrize("is_pool", [False, True])
def test_an_initial_item_does_not_rule_out_the_other_categories(is_pool):
    space = {"choices": create_frame()} if is_pool else {"bounds": BOUNDS}
    optimizer = DuelOptimizer(**space, initial={"sugar": 5, "fizz": "still"}, seed=0)

    def compute_utility(item):
        item = ITEMS[item] if is_pool else item
        return (item["fizz"] == "light") - ((item["sugar"] - 6) / 4) ** 2

    for _ in range(25):
        optimizer.tell(*sorted(optimizer.ask(), key=compute_utility, reverse=True))
    assert (ITEMS[optimizer.best()] if is_pool else optimizer.best())["fizz"] == "light"
