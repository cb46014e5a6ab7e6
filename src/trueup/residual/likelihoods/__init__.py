"""How a label scatters about f0 and the residual. Each likelihood is one class."""
