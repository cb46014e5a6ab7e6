"""The zero-centred residual over the black box, and the gate in front of it."""
