"""Estimates with intervals, from a few labels, the pool and a forecast of each label."""
