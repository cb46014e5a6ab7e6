"""The residual as NumPyro models, to sample as they are or to build on.

`trueup.to_numpyro` gives the model and the arguments of a fitted estimator. Residuals are expected
to be of about unit size. Run them inside ``with jax.enable_x64(True)``, as `sample` does.
"""

from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array

from trueup.residual.classification.sites import sample_laplace
from trueup.residual.nuts import sample, sample_prior

__all__ = [
    "categorical_model",
    "gaussian_process",
    "marginal_model",
    "residual_model",
    "sample",
    "sample_laplace",
    "sample_prior",
    "scales",
    "spectral_model",
]

_FLAT = 100.0


def scales(prior_amplitude: Any = 1.0, noise_spread: float = 2.0) -> tuple[Array, Array]:
    """The sites ``amplitude`` (the residual's size over the noise's, half-Cauchy) and ``noise``.

    The noise's prior is log-normal. As its spread grows it becomes the closed form's p(s) ∝ 1/s.
    """
    noise: Any = numpyro.sample("noise", dist.LogNormal(0.0, noise_spread))
    # The data pin down the residual's own size, and would tie the ratio to the noise.
    size: Any = numpyro.sample("size", dist.HalfCauchy(prior_amplitude * noise))
    return jnp.asarray(numpyro.deterministic("amplitude", size / noise)), noise


def gaussian_process(
    name: str, features: Any, size: Any, guess: Any = 0.0, precision: Any = 0.0
) -> Array:
    """(n,) values of ``features @ weights``, whose weights (the site ``name``) are N(0, size²).

    A ``guess`` (n,) at the values, with its ``precision`` (n,), changes the sampler's coordinates
    and not the prior. With the data as the guess, normal noise and orthogonal features, those are
    standard normal a posteriori, so there is no funnel whether the data are weak or strong.
    """
    precision = precision * jnp.ones(len(features))
    stretch = jnp.sqrt(1 + size**2 * (precision @ features**2))
    centre = size * ((precision * guess) @ features) / stretch
    unit = numpyro.sample(f"{name}_unit", dist.Normal(-centre, stretch).to_event(1))
    return features @ numpyro.deterministic(name, size * (unit + centre) / stretch)


def residual_model(
    features: Any,
    residuals: Any = None,
    *,
    prior_amplitude: Any = 1.0,
    tail_prior: Any = None,
    noise_shape: Any = 1.0,
    spread_features: Any = None,
    label_error: Any = 0.0,
    trust: Any = 1.0,
) -> None:
    """``residuals = r(x) + noise``, with r a Gaussian process that is sampled along with the rest.

    Parameters
    ----------
    features : (n, m)
        Their inner products are the kernel on the labels.
    tail_prior : (2,), optional
        Makes the noise Student-t, with 2 + Gamma(shape, rate) degrees of freedom.
    noise_shape : (n,)
        Each label's noise beside the others', as far as it is known.
    spread_features : (n, q), optional
        Makes the log of the noise's size a linear function of these.
    label_error : (n,)
        Each label's known standard error, added to the noise in quadrature.
    trust : (n,)
        A guess at each label's precision beside the others'. It changes no result; sampling is
        quickest if the features are orthogonal under it.
    """
    amplitude, noise = scales(prior_amplitude)
    spread = noise * noise_shape * jnp.ones(len(features))
    if spread_features is not None:
        unevenness = numpyro.sample("unevenness", dist.HalfNormal(1.0))
        # One normal label tells a log standard deviation with precision 2.
        spread *= jnp.exp(gaussian_process("spread_slopes", spread_features, unevenness, 0.0, 2.0))
    spread = jnp.hypot(spread, label_error)
    guide = () if residuals is None else (residuals, trust * jnp.mean(1 / spread) ** 2)
    correction = gaussian_process("weights", features, amplitude * noise, *guide)
    likelihood: dist.Distribution = dist.Normal(correction, spread)
    if tail_prior is not None:
        tails = dist.TransformedDistribution(
            dist.Gamma(*tail_prior),
            dist.transforms.AffineTransform(2.0, 1.0, domain=dist.constraints.positive),
        )
        likelihood = dist.StudentT(numpyro.sample("degrees_of_freedom", tails), correction, spread)
    with numpyro.plate("label", len(features)):
        numpyro.sample("residual", likelihood, obs=residuals)


def marginal_model(
    covariance: Any, residuals: Any, *, prior_amplitude: Any = 1.0, noise_shape: Any = 1.0
) -> None:
    """Normal noise, with r integrated out under its (n, n) prior ``covariance``.

    It takes a Cholesky factor at every step, and shares no algebra with the closed form.
    """
    amplitude, noise = scales(prior_amplitude, _FLAT)
    total = jnp.eye(len(covariance)) * noise_shape**2 + amplitude**2 * covariance
    law = dist.MultivariateNormal(scale_tril=noise * jnp.linalg.cholesky(total))
    numpyro.sample("residual", law, obs=residuals)


def spectral_model(values: Any, energies: Any, labels: Any, *, prior_amplitude: Any = 1.0) -> None:
    """`marginal_model` in the kernel's eigenbasis, where a step costs O(n).

    ``values`` and ``energies`` are (m,): the eigenvalues, and the squared length of the residuals
    along each eigenvector. What lies outside the kernel's range has eigenvalue zero.
    """
    amplitude, noise = scales(prior_amplitude, _FLAT)
    variances = 1 + amplitude**2 * values
    misfit = jnp.sum(jnp.log(variances) + energies / (noise**2 * variances))
    numpyro.factor("residual", -misfit / 2 - labels * jnp.log(noise))


def categorical_model(
    logits: Any,
    terms: Any,
    labels: Any = None,
    *,
    weight_prior: tuple[Any, Any],
    gain_prior: tuple[Any, Any] | None = None,
    bias_spread: Any = 0.5,
    features: Any = None,
    worth: Any = 1.0,
) -> None:
    """Labels drawn from ``softmax(logits + Σ weight · term + bias + r(x))``.

    Parameters
    ----------
    logits : (n, classes)
    terms : (terms, n, classes)
        Ways to move the logits. The logits themselves, as a term, give a temperature.
    weight_prior
        The mean and covariance of the first terms' weights.
    gain_prior
        The means and standard deviations of the other terms' weights, which are not negative.
    features : (n, m), optional
        Adds a Gaussian process r for each class, with covariance ``features · featuresᵀ``.
    worth : (n,)
        How many independent labels each counts as.
    """
    rows, classes = logits.shape
    weights: Any = numpyro.sample("weight", dist.MultivariateNormal(*weight_prior))
    if gain_prior is not None:
        gains: Any = numpyro.sample("gain", dist.TruncatedNormal(*gain_prior, low=0.0).to_event(1))
        weights = jnp.concatenate([weights, gains])
    bias = numpyro.sample("bias", dist.Normal(0.0, bias_spread).expand([classes]).to_event(1))
    moved = logits + jnp.tensordot(weights, terms, 1) + bias
    if features is not None:
        units = dist.Normal(0.0, 1.0).expand([features.shape[1], classes]).to_event(2)
        amplitude = numpyro.sample("amplitude", dist.HalfNormal(1.0))
        moved += amplitude * (features @ numpyro.sample("unit", units))
    with numpyro.plate("label", rows), numpyro.handlers.scale(scale=worth):
        numpyro.sample("class", dist.Categorical(logits=moved), obs=labels)
