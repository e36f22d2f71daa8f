import re
from html.parser import HTMLParser

import numpy as np
import pytest

from hbtorch import Categorical, DuelOptimizer, Float, Integer, LinearConstraint, Pool, save_report
from tests.browser import CHROMIUM, open_page
from tests.studies import create_monotone_study, create_random_study

MARKUP = '</td><script>document.title = "x"</script><img src=x> & "$1$"'


@pytest.fixture
def get_text(tmp_path):
    """Returns the report's text nodes, one on each line."""

    def get_text(optimizer, **options):
        save_report(optimizer, tmp_path / "report.html", **options)
        parser, texts = HTMLParser(), []
        parser.handle_data = texts.append
        parser.feed((tmp_path / "report.html").read_text("utf-8").partition("<body>")[2])
        return "\n".join(texts)

    return get_text


def get_effects(text):
    return {name: float(size) for name, size in re.findall(r"(.*)\n: effect (\S+)", text)}


def test_the_report_has_the_recommendation_its_gain_and_its_bound(get_text):
    optimizer = create_monotone_study()
    text = get_text(optimizer)
    gain = optimizer.get_ranking([{"sugar": 30}], {"sugar": 10})[0]
    assert "Recommendation\nsugar=30\n" in text
    assert f"{gain['mean']:.3g} in utility over the initial item, sugar=10" in text
    assert f"{optimizer.best(with_confidence=True)[1].expected_regret:.2f} standard" in text
    assert "at a bound: sugar=30" in text
    assert "highest near 30" in text


@pytest.mark.parametrize("is_pool", [False, True])
def test_effects_are_in_order_of_importance_and_a_careless_judge_stands_out(get_text, is_pool):
    rng, names = np.random.default_rng(0), ["none", "strong", "weak"]
    X = rng.random((200, 3))
    items = range(200) if is_pool else [dict(zip(names, x, strict=True)) for x in X]
    space = (
        {"choices": Pool(X, names=names)}
        if is_pool
        else {"bounds": dict.fromkeys(names, Float(0, 1))}
    )
    optimizer, utilities = DuelOptimizer(**space, seed=0), X @ [0, 3, -1]
    for index, pair in enumerate(rng.permutation(200).reshape(-1, 2)):
        judge = "careful" if index % 3 else "careless"
        order = sorted(pair, key=lambda i: -utilities[i]) if judge == "careful" else pair
        optimizer.tell(*(items[i] for i in order), judge=judge)
    text = get_text(optimizer)
    assert list(get_effects(text)) == ["strong", "weak", "none"]
    reliability = dict(re.findall(r"(care\w+)\n\d+\n(?:over )?(\d+)%", text))
    assert int(reliability["careless"]) < int(reliability["careful"])


def test_constrained_constant_and_many_parameters_are_reported(get_text):
    bounds = {f"part {index}": Float(0, 1) for index in range(14)}
    total = LinearConstraint(dict.fromkeys(bounds, 1), 1, 1)
    bounds |= {"constant": Float(2, 2), "count": Integer(1, 1000, log=True)}
    optimizer = DuelOptimizer(bounds, constraints=[total], seed=0)
    optimizer.tell(*optimizer.ask())
    text = get_text(optimizer)
    assert "3 smaller effects" in text
    assert "nan" not in text.split()


def test_random_or_missing_answers_give_no_recommendation(get_text):
    text = get_text(create_random_study())
    assert "look random" in text
    assert not re.search("Recommendation|Probability|Best items|Effect|%", text)
    assert "no recommendation" in get_text(DuelOptimizer(choices=["a", "b"]))


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
def test_a_browser_shows_markup_as_text_and_loads_nothing_else(tmp_path):
    optimizer = DuelOptimizer({MARKUP: Categorical([MARKUP, "茶"]), "x": Float(0, 1)}, seed=0)
    optimizer.tell({MARKUP: MARKUP, "x": 0.5}, {MARKUP: "茶", "x": 0.2}, judge=MARKUP)
    save_report(optimizer, tmp_path / "report.html", title=MARKUP)
    with open_page((tmp_path / "report.html").as_uri()) as page:
        assert page.title() == page.locator("h1").inner_text() == MARKUP
        assert page.locator(".judges td").first.inner_text() == MARKUP
        assert page.locator(".levels td:first-child").all_inner_texts() == [MARKUP, "茶"]
        assert page.locator("script, [src], [href]").count() == 0
        assert page.locator("polyline").bounding_box()["width"] > 100
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
