"""Check and time the Lipschitz bounds on the device that JAX_PLATFORMS picks."""

from time import perf_counter

import jax
import numpy as np
from scipy.spatial.distance import cdist

import trueup
from trueup.selective.kernels import margin_bounds

ROWS, CHECKED = 200_000, 1000
# Anchors, columns and classes.
SHAPES = [(1000, 64, 2), (1500, 256, 10), (5000, 384, 10), (2000, 768, 100)]


def one_shape(count: int, width: int, classes: int) -> str:
    rng = np.random.default_rng(0)
    centres, labels = rng.normal(size=(classes, width)), np.arange(count) % classes
    anchors = (centres[labels] + 0.3 * rng.normal(size=(count, width))).astype(np.float32)
    noise = 0.3 * rng.standard_normal((ROWS, width), np.float32)
    pool = centres.astype(np.float32)[rng.integers(classes, size=ROWS)] + noise
    # Rows next to an anchor are where a product of low precision would show.
    pool[:100] = anchors[:100] + np.float32(1e-4) * noise[:100]
    margin = 0.5 * width**0.5
    cones = margin - cdist(pool[:CHECKED], anchors)
    exact = np.column_stack([cones[:, labels == each].max(axis=1) for each in range(classes)])

    seconds = []
    for _ in range(3):
        start = perf_counter()
        lower, _ = trueup.lipschitz_bounds(pool, anchors, labels, margin, 1.0)
        seconds.append(perf_counter() - start)
    traced = jax.jit(margin_bounds, static_argnums=5)
    own, _ = traced(pool[:CHECKED], anchors, labels, margin, 1.0, classes)
    unsound = int((lower[:CHECKED] > exact).sum() + (np.asarray(own) > exact).sum())
    slack = float((exact - lower[:CHECKED]).max())
    figures = f"{seconds[0]:.2f} | {min(seconds[1:]):.2f} | {unsound} | {slack:.1e}"
    return f"| {jax.devices()[0].device_kind} | {count:,} × {width} × {classes} | {figures} |"


if __name__ == "__main__":
    for shape in SHAPES:
        print(one_shape(*shape), flush=True)
