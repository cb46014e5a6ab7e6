"""The numerical cores of `ResidualClassifier`; docs/classification.md derives them."""
