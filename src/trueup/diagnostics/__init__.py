"""Checking a fitted model: held-out scores, classical tests, other priors and ArviZ."""
