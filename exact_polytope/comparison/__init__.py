"""Tests of a sampler's draws against the exact posterior."""
