"""Normaliz, LattE and lrs. Each is credited with its fastest algorithm, and its result is checked.

LattE and lrs are programs, so their times include starting a process and reading a file.
"""

import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from importlib import metadata
from math import factorial
from pathlib import Path

from gmpy2 import mpq

from benchmarks.exact.polytopes import Inequalities
from benchmarks.exact.timing import run_with_timeout, time_call

PACKAGES = ["PyNormaliz", "passagemath-latte-4ti2", "xaddpy"]
NORMALIZ_ALGORITHMS = {
    "descent": ["Descent"],
    "signed decomposition": ["SignedDec"],
    "triangulation": ["NoDescent", "NoSignedDec"],
}
LATTE_ALGORITHMS = ["--cone-decompose", "--triangulate"]


def get_versions() -> dict[str, str]:
    output = subprocess.run(["lrs"], input="", capture_output=True, text=True, check=False)
    lrs = re.findall(r"lrslib v\.(\S+)", output.stdout + output.stderr)[0]
    return {name: metadata.version(name) for name in PACKAGES} | {"lrs": lrs}


def time_normaliz(inequalities: Inequalities, expected: mpq) -> tuple[float, str]:
    """The time in milliseconds and the name of the fastest volume algorithm."""
    import PyNormaliz_cpp  # noqa: F401  (once, rather than in every child process)

    times: dict[str, float] = {}
    for name, options in NORMALIZ_ALGORITHMS.items():
        timeout = 0.15 + 1.5 * min(times.values(), default=2_000) / 1000
        # In machine integers Normaliz can overflow undetected. It then runs again with BigInt.
        for precision in ([], ["BigInt"]):
            call = partial(_compute_normaliz_volume, inequalities, options + precision)
            if (outcome := run_with_timeout(timeout, time_call, call, 0.05)) is None:
                break
            if outcome[0] == expected:
                times[name] = outcome[1]
                break
        else:
            raise AssertionError(f"Normaliz's {name} disagrees on {inequalities}")
    return min((time, name) for name, time in times.items())


def time_latte(
    inequalities: Inequalities, expected: mpq, timeout: float, power: tuple | None = None
) -> float | None:
    """The time for the volume, or for the integral of ``power = (exponent, coefficients)``."""
    program = metadata.distribution(PACKAGES[1]).locate_file("sage_wheels/bin/integrate")
    rows = _to_rows(inequalities)
    files = {"polytope": f"{len(rows)} {len(rows[0].split())}\n" + "\n".join(rows) + "\n"}
    options = ["--valuation=volume"]
    if power:
        files["form"] = f"[[1,[{power[0]},{list(power[1])}]]]\n".replace(" ", "")
        options = ["--valuation=integrate", "--linear-forms=form"]

    def compute(algorithm: str) -> mpq:
        command = [str(program), *options, algorithm, "--redundancy-check=none", "polytope"]
        return mpq(re.findall(r"Answer: (\S+)", _run_program(command, files, timeout))[0])

    times = [_time_program(partial(compute, name), expected) for name in LATTE_ALGORITHMS]
    return min(filter(None, times), default=None)


def time_lrs(inequalities: Inequalities, expected: mpq, timeout: float) -> float | None:
    """The time to enumerate the vertices, and then to compute the volume of their hull."""

    def run_lrs(representation: str, rows: list[str], option: str = "") -> str:
        header = f"{representation}-representation\nbegin\n{len(rows)} {len(rows[0].split())}"
        text = "\n".join(["polytope", f"{header} rational", *rows, "end", option, ""])
        return _run_program(["lrs", "polytope"], {"polytope": text}, timeout)

    def compute() -> mpq:
        output = run_lrs("H", _to_rows(inequalities)).rpartition("rational\n")[2]
        vertices = output.partition("\nend")[0].splitlines()
        return mpq(re.findall(r"Volume= *(\S+)", run_lrs("V", vertices, "volume"))[0])

    return _time_program(compute, expected)


def _compute_normaliz_volume(inequalities: Inequalities, options: list[str]) -> mpq:
    import PyNormaliz_cpp as normaliz

    normaliz.NmzSetNumberOfNormalizThreads(1)
    rows = [[*(-value for value in a), limit] for a, limit in zip(*inequalities, strict=True)]
    dimension = len(rows[0]) - 1
    cone = normaliz.NmzCone(inequalities=rows, grading=[[0] * dimension + [1]])
    normaliz.NmzCompute(cone, ["Volume", *options])
    return mpq(*normaliz.NmzResult(cone, "Volume")) / factorial(dimension)


def _to_rows(inequalities: Inequalities) -> list[str]:
    rows = [[limit, *(-value for value in a)] for a, limit in zip(*inequalities, strict=True)]
    return [" ".join(map(str, row)) for row in rows]


def _time_program(compute: Callable[[], mpq], expected: mpq) -> float | None:
    try:
        result, milliseconds = time_call(compute)
    except subprocess.TimeoutExpired:
        return None
    assert result == expected, "a baseline's result differs"
    return milliseconds


def _run_program(command: Sequence[str], files: dict[str, str], timeout: float) -> str:
    """Run a program in a temporary directory. A timeout also ends the processes that it started."""
    with tempfile.TemporaryDirectory() as directory:
        for name, text in files.items():
            Path(directory, name).write_text(text)
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        with subprocess.Popen(command, cwd=directory, process_group=0, **streams) as process:
            try:
                return process.communicate(timeout=timeout)[0]
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise
