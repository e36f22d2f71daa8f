import io
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
import torch
from matplotlib import pyplot

from hbtorch import Categorical, DuelOptimizer, Float, Integer, LinearConstraint, Pool
from hbtorch.plots import plot_history, plot_ranking, plot_utility, save_overview
from tests.studies import create_random_study

MARKUP_LABELS = ["$a$", r"$\oops$", "<b>x</b>", "_hidden", r"a\$b"]


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def run_duels(optimizer, utility, duels=10):
    for _ in range(duels):
        optimizer.tell(*sorted(optimizer.ask(), key=utility, reverse=True))
    return optimizer


@pytest.fixture(scope="module")
def mixed():
    bounds = {
        "rate": Float(1e-4, 1, log=True),
        "depth": Integer(1, 6),
        "width": Integer(1, 4096, log=True),
        "$k$": Categorical(MARKUP_LABELS),
        "fixed": Float(2, 2),
    }
    return run_duels(
        DuelOptimizer(bounds, seed=0), lambda item: item["depth"] + np.log(item["rate"])
    )


@pytest.fixture(scope="module")
def pool():
    choices = np.random.default_rng(0).random((300, 2))
    labels = [f"{MARKUP_LABELS[index % 5]} {index}" for index in range(300)]
    optimizer = DuelOptimizer(choices=Pool(choices, labels, ["a", "$b$"]), seed=0)
    return run_duels(optimizer, lambda index: choices[index, 0])


def get_statistics(optimizer, items):
    """The means, lower ends and upper ends of ``get_ranking``, one item at a time."""
    entries = [optimizer.get_ranking([item])[0] for item in items]
    return np.array([[entry[name] for entry in entries] for name in ("mean", "lower", "upper")])


def get_means(optimizer, items):
    return get_statistics(optimizer, items)[0]


def get_line(ax, label):
    return next(each for each in ax.lines if each.get_label() == label).get_xydata().T


def get_svg_texts(ax):
    svg = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg, format="svg")
    return {node.text for node in ElementTree.fromstring(svg.getvalue()).findall(".//{*}text")}


def test_a_curve_is_the_posterior_through_the_best_item(mixed):
    ax = plot_utility(mixed, "rate")
    x, mean = get_line(ax, "mean")
    expected = get_means(mixed, [mixed.best() | {"rate": rate} for rate in x[::15]])
    assert ax.get_xscale() == "log"
    assert x[[0, -1]] == pytest.approx([1e-4, 1])
    assert mean[::15] == pytest.approx(expected, abs=1e-9)
    assert mean.max() < 1e-3


def test_intervals_hold_nine_tenths_of_the_exact_posterior(mixed):
    at = mixed.history[0].items[1]
    ax = plot_utility(mixed, "depth", at=at)
    (depths, low), (_, high) = np.array(ax.collections[0].get_segments()).transpose(1, 2, 0)
    X = mixed.coordinates([mixed.best(), *(at | {"depth": depth} for depth in depths)])
    with torch.no_grad():
        draws = mixed.model.posterior(X).rsample(torch.Size([4])).flatten(0, 1)[..., 0].numpy()
    differences = draws[:, 1:] - draws[:, :1]
    assert depths.tolist() == [1, 2, 3, 4, 5, 6]
    # The tolerance is for EP's normal approximation. The Monte Carlo error is about 0.01.
    assert ((low < differences) & (differences < high)).mean(0) == pytest.approx(0.9, abs=0.05)


def test_maps_put_each_value_in_its_cell(mixed):
    mean, sd = (ax.collections[0].get_array() for ax in plot_utility(mixed, "depth", "$k$"))
    item = mixed.best() | {"depth": 5, "$k$": MARKUP_LABELS[1]}
    expected_mean, lower, upper = get_statistics(mixed, [item])[:, 0]
    assert mean.shape == (5, 6)
    assert mean[1, 4] == pytest.approx(expected_mean)
    assert sd[1, 4] == pytest.approx((upper - lower) / 2 / 1.645, 1e-3)


@pytest.mark.parametrize("names", [("width", "rate"), ("fixed", "depth"), ("fixed",), ("width",)])
def test_each_kind_of_parameter_spans_its_axis(mixed, names):
    ax = np.ravel(plot_utility(mixed, *names))[0]
    for name, (low, high) in zip(names, (ax.get_xlim(), ax.get_ylim()), strict=False):
        parameter = mixed.space.parameters[mixed.space.names.index(name)]
        assert low <= parameter.low * 1.001 and parameter.high * 0.999 <= high


def test_names_stay_text(mixed, pool):
    assert {"$k$", *MARKUP_LABELS} <= get_svg_texts(plot_utility(mixed, "$k$"))
    assert "$b$" in get_svg_texts(plot_utility(pool)[0])
    ranking = plot_ranking(pool)
    labels = {label.get_text() for label in ranking.get_yticklabels()}
    assert labels <= get_svg_texts(ranking) & set(pool.space.labels)


def test_infeasible_points_are_masked():
    constraint = LinearConstraint({0: 1, 1: 1}, upper=1)
    optimizer = run_duels(DuelOptimizer([[0, 0], [1, 1]], constraints=[constraint], seed=0), sum, 3)
    mask = plot_utility(optimizer)[0].collections[0].get_array().mask
    assert mask[-1, -1] and not mask[0, 0]
    curve = plot_utility(optimizer, 0, at=[0.2, 0.5])
    mask_x = curve.collections[-1].get_paths()[0].vertices[:, 0]
    assert (mask_x.min(), mask_x.max()) == pytest.approx((0.5, 1), abs=0.01)


@pytest.mark.parametrize("part", [Float(0, 20), Integer(0, 20)])
def test_the_other_parts_of_a_mixture_rebalance(part):
    bounds = {"a": Integer(0, 20), "b": Integer(0, 20), "c": part, "d": part, "heat": Float(0, 1)}
    total = LinearConstraint(dict.fromkeys("abcd", 1), 20, 20)
    optimizer = run_duels(DuelOptimizer(bounds, constraints=[total], seed=0), lambda x: x["a"], 5)
    at = {"a": 4, "b": 4, "c": 9, "d": 3, "heat": 0.25}
    mean = plot_utility(optimizer, "a", "b", at=at)[0].collections[0].get_array()
    assert np.array_equal(mean.mask, np.add.outer(range(21), range(21)) > 20)
    items = [at | {"a": 6, "c": 8, "d": 2}, at | {"a": 14, "c": 2, "d": 0}]
    assert mean[4, [6, 14]].data == pytest.approx(get_means(optimizer, items), abs=1e-6)
    odd_splits = [at | {"a": 5, "c": c, "d": 11 - c} for c in (8, 9)]
    if isinstance(part, Integer):
        assert np.abs(get_means(optimizer, odd_splits) - mean[4, 5]).min() < 1e-6


def test_steps_and_numeric_categories_obey_a_constraint():
    part = Float(0, 1, step=0.1)
    bounds = {"a": part, "size": Categorical([0.5, 0.2]), "b": part, "c": part}
    total = LinearConstraint(dict.fromkeys(bounds, 1), 1, 1)
    optimizer = DuelOptimizer(bounds, constraints=[total], seed=0)
    mask = plot_utility(optimizer, "a", "size")[0].collections[0].get_array().mask
    assert (~mask).sum(1).tolist() == [6, 9]


def test_an_equality_on_the_plotted_parameters_leaves_a_line():
    constraint = LinearConstraint({0: 1, 1: 2}, 1, 1)
    optimizer = DuelOptimizer([[0, 0], [1, 1]], constraints=[constraint], seed=0)
    rows, columns = np.nonzero(~plot_utility(optimizer)[0].collections[0].get_array().mask)
    assert set(columns) == set(range(48))
    assert np.abs(columns + 2 * rows - 47).max() <= 1


def test_uncertainty_is_relative_to_the_reference(pool):
    for reference in (None, pool.get_ranking()[7]["item"]):
        ax = plot_ranking(pool, 30, reference=reference)
        widths = [np.ptp(segment[:, 0]) for segment in ax.collections[0].get_segments()]
        expected = pool.space.label(pool.best() if reference is None else reference)
        assert ax.get_yticklabels()[np.argmin(widths)].get_text() == expected
        assert min(widths) < 1e-4
    optimizer = run_duels(DuelOptimizer([[0, 0], [1, 1]], seed=0), sum)
    sd = plot_utility(optimizer, reference=[1, 0])[1].collections[0].get_array()
    assert sd[0, -1] < 1e-4 < np.sort(sd.ravel())[1]


def test_the_ranking_is_by_posterior_mean(pool):
    means = np.array([e["mean"] for e in sorted(pool.get_ranking(), key=lambda e: e["item"])])
    labels = [label.get_text() for label in plot_ranking(pool, 5).get_yticklabels()]
    assert labels == [pool.space.label(index) for index in np.argsort(-means)[:5]]
    x, mean = get_line(plot_utility(pool, "a"), "mean")
    assert np.array_equal(x, pool.space.choices[:, 0])
    assert mean == pytest.approx(means, abs=1e-9)


def test_the_history_shows_each_kind_of_answer():
    optimizer = DuelOptimizer(choices=[[0.0], [1.0], [2.0], [3.0]], seed=0)
    optimizer.tell(3, 0, 1)
    optimizer.tell_tie(0, 1)
    optimizer.skip(2, 3)
    optimizer.tell_invalid(0)
    ax = plot_history(optimizer)
    assert get_line(ax, "invalid")[0].tolist() == [4]
    duels = {name: get_line(ax, name)[0].tolist() for name in ("won", "lost", "tied", "skipped")}
    assert duels == {"won": [1], "lost": [1, 1], "tied": [2, 2], "skipped": [3, 3]}
    assert get_line(ax, "won")[1] > get_line(ax, "lost")[1].max()


def test_the_history_shows_measurements_at_their_values():
    optimizer = DuelOptimizer([[0], [1]], seed=0)
    for x in (0.0, 0.25, 0.5, 0.75):
        optimizer.tell_value([x], 1000 + 100 * x, std=1)
    optimizer.tell([0.5], [0.25])
    optimizer.tell_invalid([1.0])
    ax = plot_history(optimizer)
    assert get_line(ax, "measured")[1].tolist() == [1000, 1025, 1050, 1075]
    assert get_line(ax, "won")[1] == pytest.approx(1050, abs=5)
    assert get_line(ax, "lost")[1] == pytest.approx(1025, abs=5)
    assert ax.get_ylim()[0] > 950  # The invalid outcome has no value on this axis.


@pytest.mark.parametrize("options", [{"prior_mean": lambda x: float(x[0])}, {}])
def test_float32_bounds_and_a_prior_mean_are_plotted(options):
    optimizer = run_duels(DuelOptimizer(torch.tensor([[0.1], [0.7]]), seed=0, **options), sum, 3)
    x, mean = get_line(plot_utility(optimizer), "mean")
    expected = get_means(optimizer, torch.tensor(x[::50, None], dtype=torch.float32))
    assert mean[::50] == pytest.approx(expected, abs=1e-9)


def test_no_plot_recommends_an_item_after_random_answers():
    optimizer = create_random_study()
    axes = [plot_ranking(optimizer), plot_history(optimizer), plot_utility(optimizer, 0)]
    for ax in [*axes, plot_utility(optimizer)[0]]:
        text = " ".join(filter(None, get_svg_texts(ax)))
        assert "look random" in text
        assert "recommend" not in text


def test_an_overview_needs_no_answers_and_no_window(tmp_path):
    save_overview(DuelOptimizer([[0], [1]], seed=0), tmp_path / "prior.svg")
    assert "90% interval" in (tmp_path / "prior.svg").read_text("utf-8")
    assert not pyplot.get_fignums()


@pytest.mark.parametrize(
    ("plot", "message"),
    [
        (plot_utility, "one or two different"),
        (lambda optimizer: plot_utility(optimizer, "rate", 0), "one or two different"),
        (lambda optimizer: plot_utility(optimizer, "speed"), "'speed'"),
        (lambda optimizer: plot_utility(optimizer, 0, 1, ax=pyplot.gca()), "2 axes"),
        (plot_ranking, "needs a pool"),
        (lambda _: plot_history(DuelOptimizer([[0], [1]])), "no history"),
    ],
)
def test_invalid_input_raises(mixed, plot, message):
    with pytest.raises(ValueError, match=message):
        plot(mixed)
