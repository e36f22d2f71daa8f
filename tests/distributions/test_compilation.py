"""The disk cache of ``compile_kernel``, on modules in a temporary directory."""

import importlib
import sys

import pytest

HEADER = "from hbtorch.distributions.compilation import compile_kernel\n"
CALLEE = HEADER + "OFFSET = {}\n@compile_kernel()\ndef get_factor():\n    return {}\n"
CALLER = HEADER + (
    "from callee import OFFSET, get_factor\n"
    "@compile_kernel(fastmath={'nsz', 'arcp'})\n"
    "def scale(x):\n    return x * get_factor() + OFFSET\n"
)


@pytest.fixture
def import_kernel(tmp_path, monkeypatch):
    """Write the callee's module with the given constants, and import the caller afresh."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "caller.py").write_text(CALLER)

    def import_kernel(offset, factor):
        (tmp_path / "callee.py").write_text(CALLEE.format(offset, factor))
        importlib.invalidate_caches()
        for name in ("caller", "callee"):
            sys.modules.pop(name, None)
        return importlib.import_module("caller").scale

    return import_kernel


def test_cache_is_reused_until_another_file_changes(import_kernel):
    assert import_kernel(0, 2)(10) == 20
    unchanged = import_kernel(0, 2)
    assert unchanged(10) == 20
    assert sum(unchanged.stats.cache_hits.values()) == 1
    assert import_kernel(0, 3)(10) == 30
    assert import_kernel(1, 3)(10) == 31


def test_kernel_runs_without_a_writable_cache_directory(import_kernel, tmp_path, monkeypatch):
    blocker = tmp_path / "__pycache__"
    blocker.touch()  # Unlike permissions, a file in the directory's path stops root too.
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    monkeypatch.setenv("HOME", str(blocker))
    monkeypatch.setenv("XDG_CACHE_HOME", str(blocker))
    kernel = import_kernel(0, 2)
    assert kernel(10) == 20
    assert kernel.stats.cache_path is None
