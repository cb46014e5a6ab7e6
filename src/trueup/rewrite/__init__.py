"""Measuring and training with the unlabelled pool: the risk rewrite under uncertain priors."""
