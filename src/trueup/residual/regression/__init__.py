"""The numerical core of the regression residual: pure functions on arrays."""
