"""The project works when it is installed outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hbtorch import __version__

ROOT = Path(__file__).parent.parent
PIP = [sys.executable, "-m", "pip"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index", "--quiet"]


def run_command(*arguments, **options):
    result = subprocess.run(arguments, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def build_wheel(directory):
    source = directory / "source"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "build", "*.egg-info")
    )
    run_command(*PIP, "wheel", *OFFLINE, "--wheel-dir", directory, source)
    return next(directory.glob("*.whl"))


def get_git_url(_):
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("get_source", [build_wheel, get_git_url])
def test_the_installed_console_script_runs(get_source, tmp_path):
    site = tmp_path / "site"
    run_command(*PIP, "install", *OFFLINE, "--target", site, get_source(tmp_path))
    assert {path.parent.name for path in site.glob("*/py.typed")} == {"hbtorch", "exact_polytope"}
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert (site / "hbtorch/panel.js").exists()
    assert (site / f"hbtorch-{__version__}.dist-info/licenses/LICENSE").exists()
    script = site / "bin/hbtorch"
    assert run_command(script, "--version", **options) == f"hbtorch {__version__}\n"
    assert "Regret" in run_command(script, "branin", "--duels", "5", **options)
    assert list(site.rglob("*.nbi")), "Numba's cache shows that this copy is the one that ran."
