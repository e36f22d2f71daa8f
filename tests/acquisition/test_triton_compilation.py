"""The knowledge gradient's Triton kernel compiles for an H100, which needs no GPU."""

import os
import subprocess
import sys

import pytest

triton = pytest.importorskip("triton")


def compile_for_sm90():
    from triton.backends.compiler import GPUTarget

    from hbtorch.acquisition.pair_maxima_triton import ROW_BLOCK, _pair_maxima_kernel

    pointers = dict.fromkeys(["bounds", "covariance", "probability", "slope", "result"], "*fp32")
    signature = pointers | {"size": "i32", "first_count": "i32"}
    signature |= {"ROWS": "constexpr", "BLOCK": "constexpr"}
    source = triton.compiler.ASTSource(
        _pair_maxima_kernel, signature, {"ROWS": ROW_BLOCK, "BLOCK": 128}
    )
    assert "sm_90" in triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["ptx"]


def test_the_kernel_compiles_for_sm90(pytestconfig):
    environment = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.acquisition.test_triton_compilation"]
    result = subprocess.run(
        command, env=environment, cwd=pytestconfig.rootpath, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[-3000:]


if __name__ == "__main__":
    compile_for_sm90()
