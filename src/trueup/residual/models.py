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
from trueup.residual.likelihoods.base import Labels, Likelihood, Rows
from trueup.residual.nuts import Model, sample, sample_prior
from trueup.residual.regression.sizes import NOISE_WORTH

__all__ = [
    "categorical_model",
    "gaussian_process",
    "likelihood_model",
    "marginal_model",
    "residual_model",
    "sample",
    "sample_laplace",
    "sample_prior",
    "scales",
    "spectral_model",
]

_FLAT = 100.0


def scales(
    prior_amplitude: Any = 1.0, noise_spread: float = 2.0, size: Any = None, prior_noise: Any = None
) -> tuple[Array, Array]:
    """The sites ``amplitude`` (the residual's size over the noise's, half-Cauchy) and ``noise``.

    The noise's prior is log-normal. As its spread grows it becomes the closed form's p(s) ∝ 1/s.
    ``size`` and ``prior_noise`` are `Prior`'s size and noise.
    """
    law: Any = dist.LogNormal(0.0, noise_spread)
    if prior_noise is not None:
        square = dist.InverseGamma(NOISE_WORTH / 2, (NOISE_WORTH / 2 - 1) * prior_noise**2)
        law = dist.TransformedDistribution(square, dist.transforms.PowerTransform(0.5))
    noise: Any = numpyro.sample("noise", law)
    if size is None:
        # The data pin down the residual's own size, and would tie the ratio to the noise.
        size = numpyro.sample("size", dist.HalfCauchy(prior_amplitude * noise))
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
    features: Any, residuals: Any = None, *, noise_shape: Any = 1.0, trust: Any = 1.0, **prior: Any
) -> None:
    """``residuals = r(x) + normal noise``, with the Gaussian process r sampled along with the rest.

    Parameters
    ----------
    features : (n, m)
        Their inner products are the kernel on the labels.
    noise_shape : (n,)
        Each label's noise beside the others'.
    trust : (n,)
        A guess at each label's precision beside the others'. It changes no result; sampling is
        quickest if the features are orthogonal under it.
    **prior
        The arguments of `scales`.
    """
    amplitude, noise = scales(**prior)
    spread = noise * noise_shape * jnp.ones(len(features))
    guide = () if residuals is None else (residuals, trust * jnp.mean(1 / spread) ** 2)
    correction = gaussian_process("weights", features, amplitude * noise, *guide)
    with numpyro.plate("label", len(features)):
        numpyro.sample("residual", dist.Normal(correction, spread), obs=residuals)


def likelihood_model(likelihood: Likelihood) -> Model:
    """The model of a fitted regressor's ``likelihood_``; `trueup.to_numpyro` gives its arguments.

    Its sites are the residual's ``size``, its ``correction`` at each label, and the likelihood's
    unconstrained ``parameters``. Normal and Student noise take ``residuals``, and the others
    ``labels``. ``guess`` and ``precision`` are those of `gaussian_process`.
    """

    def model(
        features: Any,
        rows: dict[str, Any],
        labels: Any = None,
        residuals: Any = None,
        censored: Any = None,
        weights: Any = 1.0,
        prior_amplitude: Any = 1.0,
        size: Any = None,
        guess: Any = 0.0,
        precision: Any = 0.0,
    ) -> None:
        law = likelihood.traced()
        if size is None:
            size = numpyro.sample("size", dist.HalfCauchy(prior_amplitude))
        else:
            numpyro.deterministic("size", size)
        correction = gaussian_process("weights", features, size, guess, precision)
        numpyro.deterministic("correction", correction)
        given = Labels(
            residuals if likelihood.is_calibrated else labels, Rows(**rows), censored, weights
        )
        numpyro.factor("labels", jnp.sum(weights * law.traced_log_density(given, correction)))

    return model


def marginal_model(
    covariance: Any, residuals: Any, *, noise_shape: Any = 1.0, **prior: Any
) -> None:
    """Normal noise, with r integrated out under its (n, n) prior ``covariance``.

    It takes a Cholesky factor at every step, and shares no algebra with the closed form.
    """
    amplitude, noise = scales(noise_spread=_FLAT, **prior)
    total = jnp.eye(len(covariance)) * noise_shape**2 + amplitude**2 * covariance
    law = dist.MultivariateNormal(scale_tril=noise * jnp.linalg.cholesky(total))
    numpyro.sample("residual", law, obs=residuals)


def spectral_model(values: Any, energies: Any, labels: Any, **prior: Any) -> None:
    """`marginal_model` in the kernel's eigenbasis, where a step costs O(n).

    ``values`` and ``energies`` are (m,): the eigenvalues, and the squared length of the residuals
    along each eigenvector. What lies outside the kernel's range has eigenvalue zero.
    """
    amplitude, noise = scales(noise_spread=_FLAT, **prior)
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
