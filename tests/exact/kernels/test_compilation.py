"""Kernels compile where Numba has no cache directory."""

from exact_polytope.kernels.compilation import compile_kernel


def test_a_kernel_without_a_cache_directory_compiles():
    # Numba finds no cache locator for a function without a file, as in a read-only install.
    assert compile_kernel(eval("lambda value: value + 1"))(1) == 2
