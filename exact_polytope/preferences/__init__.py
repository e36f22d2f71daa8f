"""Exact Bayesian inference of the weights of a utility, from duels."""
