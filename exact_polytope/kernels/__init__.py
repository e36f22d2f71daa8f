"""The inner loops of the geometry, compiled by Numba. They operate on int64 arrays and bitsets."""
