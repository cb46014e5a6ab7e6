"""The usual way to posterior draws: NumPyro's NUTS on a marginal Gaussian process."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

WARMUP, DRAWS = 150, 400


def marginal_gaussian_process(distances: Any, residuals: Any) -> None:
    """One Matérn 3/2 kernel and white noise, with the function integrated out."""
    size = numpyro.sample("size", dist.HalfNormal(1.0))
    noise = numpyro.sample("noise", dist.HalfNormal(1.0))
    scaled = jnp.sqrt(3.0) * distances / numpyro.sample("length_scale", dist.LogNormal(0.0, 1.0))
    covariance = size**2 * (1 + scaled) * jnp.exp(-scaled) + noise**2 * jnp.eye(len(residuals))
    numpyro.sample("residual", dist.MultivariateNormal(0 * residuals, covariance), obs=residuals)


@jax.jit
def _chain(distances: Any, residuals: Any) -> dict[str, Any]:
    kernel = NUTS(marginal_gaussian_process)
    sampler = MCMC(kernel, num_warmup=WARMUP, num_samples=DRAWS, progress_bar=False)
    sampler.run(jax.random.key(0), distances, residuals)
    return sampler.get_samples(group_by_chain=True)


def nuts_draws(distances: np.ndarray, residuals: np.ndarray) -> dict[str, np.ndarray]:
    """One chain, as (1, draws) for each parameter."""
    with jax.enable_x64(True):
        return jax.device_get(_chain(distances, residuals / residuals.std()))
