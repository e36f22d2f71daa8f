"""The suite's test functions, in groups. To add one, add a function that returns a Problem."""

from collections.abc import Callable

import numpy as np
from botorch.test_functions import synthetic

from benchmarks.regret import functions
from hbtorch.problems import PROBLEMS, Problem

from_botorch = Problem.from_botorch

# Bounds are shifted wherever the usual ones put the optimum at the centre.
TUNING: dict[str, Callable[[], Problem]] = PROBLEMS | {
    "six_hump_camel2": lambda: from_botorch(
        synthetic.SixHumpCamel(bounds=[(-2.0, 1.0), (-1.0, 1.2)])
    ),
    "egg_holder2": lambda: from_botorch(synthetic.EggHolder()),
    "drop_wave2": lambda: from_botorch(synthetic.DropWave(bounds=[(-1.0, 3.0), (-2.6, 1.4)])),
    "rastrigin3": lambda: from_botorch(synthetic.Rastrigin(3, bounds=[(-1.4, 3.2)] * 3)),
    "shekel4": lambda: from_botorch(synthetic.Shekel()),
    "michalewicz5": lambda: from_botorch(synthetic.Michalewicz(5)),
    "gp_sample2": lambda: functions.gp_sample(2, lengthscale=0.15, seed=1),
    "gp_sample4": lambda: functions.gp_sample(4, lengthscale=0.35, seed=2),
    "gp_sample8": lambda: functions.gp_sample(8, lengthscale=0.9, seed=3),
    "bumps3": lambda: functions.bumps(3, count=6, seed=4),
    "bumps6": lambda: functions.bumps(6, count=5, seed=5),
    "ideal_point4": lambda: functions.ideal_point(4, lambda r: -np.hypot(r, 0.2), seed=6),
    "ideal_point10": lambda: functions.ideal_point(10, lambda r: np.exp(-(r**2)), seed=7),
    "ideal_point20": lambda: functions.ideal_point(20, lambda r: -(r**2), seed=8),
    "beale2": lambda: from_botorch(synthetic.Beale(bounds=[(-2.0, 4.0), (-1.0, 1.5)])),
    "powell4": lambda: from_botorch(synthetic.Powell(4, bounds=[(-1.0, 3.0), (-2.0, 0.8)] * 2)),
    "saturating6": lambda: functions.saturating(6, seed=9),
    "zakharov5": lambda: functions.zakharov(5),
    "goldstein_price2": functions.goldstein_price,
    "langermann2": functions.langermann,
    "schwefel3": lambda: functions.schwefel(3),
    "styblinski_tang4": lambda: from_botorch(synthetic.StyblinskiTang(4)),
    "cobb_douglas5": lambda: functions.cobb_douglas(5),
    "rosenbrock6": lambda: from_botorch(synthetic.Rosenbrock(6, bounds=[(0.3, 2.5)] * 6)),
    "cosine8": lambda: from_botorch(synthetic.Cosine8(bounds=[(-0.5, 1.0), (-1.0, 0.4)] * 4)),
    "dixon_price16": lambda: from_botorch(synthetic.DixonPrice(16, bounds=[(-1.0, 4.0)] * 16)),
}

# No family here is among the tuning problems. Use these to confirm a choice, never to make one.
HELD_OUT: dict[str, Callable[[], Problem]] = {
    "bird2": functions.bird,
    "bukin2": lambda: from_botorch(synthetic.Bukin()),
    "alpine3": lambda: functions.alpine(3),
    "colville4": functions.colville,
    "friedman5": functions.friedman,
    "griewank5": lambda: from_botorch(synthetic.Griewank(5, bounds=[(-2.0, 5.0)] * 5)),
    "look_alike6": lambda: functions.look_alike(6, seed=10),
    "weakest_link7": lambda: functions.weakest_link(7, seed=11),
    "trid10": lambda: functions.trid(10),
    "network12": lambda: functions.network(12, seed=12),
}

FUNCTION_GROUPS = {"protocol": PROBLEMS, "tuning": TUNING, "held_out": HELD_OUT}
FUNCTIONS = {name: make for group in FUNCTION_GROUPS.values() for name, make in group.items()}
