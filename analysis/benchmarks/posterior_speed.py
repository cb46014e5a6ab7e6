"""Effective posterior draws per second beside NUTS, and what the diagnostics cost."""

import time
from collections.abc import Callable
from typing import Any

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer import MCMC, NUTS

import trueup
from analysis import harness
from analysis.baselines.regression import design_matrix

LABELS = 200
PEER_WARMUP, PEER_DRAWS = 150, 400


def marginal_gaussian_process(distances: Any, residuals: Any) -> None:
    """The peer: one Matérn 3/2 kernel and white noise, with the function integrated out."""
    size = numpyro.sample("size", dist.HalfNormal(1.0))
    noise = numpyro.sample("noise", dist.HalfNormal(1.0))
    scaled = jnp.sqrt(3.0) * distances / numpyro.sample("length_scale", dist.LogNormal(0.0, 1.0))
    covariance = size**2 * (1 + scaled) * jnp.exp(-scaled) + noise**2 * jnp.eye(len(residuals))
    numpyro.sample("residual", dist.MultivariateNormal(0 * residuals, covariance), obs=residuals)


@jax.jit
def peer_chain(distances: Any, residuals: Any) -> dict[str, Any]:
    kernel = NUTS(marginal_gaussian_process)
    sampler = MCMC(kernel, num_warmup=PEER_WARMUP, num_samples=PEER_DRAWS, progress_bar=False)
    sampler.run(jax.random.key(0), distances, residuals)
    return sampler.get_samples(group_by_chain=True)


def twice(work: Callable[[], Any]) -> tuple[float, float, Any]:
    """Seconds of the first call and of the second, and the second's result."""
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return seconds[0], seconds[1], result


def draw_rates(X: pd.DataFrame, y: pd.Series) -> pd.DataFrame:
    def by_trueup(**settings: Any) -> dict[str, Any]:
        model = trueup.ResidualRegressor(f0="f0", **settings).fit(X, y)
        return {name: draws.values for name, draws in trueup.to_arviz(model).posterior.items()}

    points, residuals = np.asarray(design_matrix(X)), (y - X.f0).to_numpy()
    distances = np.sqrt(np.mean((points[:, None] - points) ** 2, axis=2))

    def by_peer() -> dict[str, Any]:
        with jax.enable_x64(True):
            return jax.device_get(peer_chain(distances, residuals / residuals.std()))

    methods = {
        "trueup, closed form": by_trueup,
        'trueup, inference="nuts"': lambda: by_trueup(inference="nuts"),
        "NumPyro NUTS, marginal GP": by_peer,
    }
    records = []
    for method, work in methods.items():
        first, warm, draws = twice(work)
        effective = min(float(az.ess(values)) for values in draws.values())
        records.append((method, first, warm, round(effective), effective / warm))
    columns = ["method", "first call (s)", "warm (s)", "effective draws", "per second"]
    rates = pd.DataFrame(records, columns=columns)
    return rates.assign(**{"times the peer's": rates["per second"] / rates["per second"].iloc[-1]})


def diagnostic_costs(X: pd.DataFrame, y: pd.Series) -> pd.DataFrame:
    model = trueup.ResidualRegressor(f0="f0")
    priors = [
        trueup.Prior(amplitude, scales)
        for amplitude in np.geomspace(0.05, 20, 20)
        for scales in [trueup.Prior().length_scales, *zip(trueup.Prior().length_scales)]
    ]
    skipped = dict.fromkeys(["amplitude", "length_scale", "smoothness", "odds"], ())
    work = {
        "fit": lambda: model.fit(X, y),
        "sensitivity, 100 priors on the fitted kernels": lambda: trueup.sensitivity(
            model, priors=priors, **skipped
        ),
        "sensitivity, defaults": lambda: trueup.sensitivity(model),
        "where_wrong": lambda: trueup.where_wrong(model),
        "cross_checks": lambda: trueup.cross_checks(model),
    }
    seconds = pd.Series({name: harness.measure(call, 7).warm for name, call in work.items()})
    return pd.DataFrame(
        {"method": seconds.index, "warm (s)": seconds, "fits": seconds / seconds.fit}
    )


def main() -> None:
    options = harness.parser(__doc__).parse_args()
    table = harness.regression_tables(options.data)["seoul_tmax"].drop(columns=["station", "date"])
    rows = table.iloc[harness.split(len(table), LABELS, 0, options.first_seed)[0]]
    X, y = rows.drop(columns="y"), rows.y
    costs, rates = diagnostic_costs(X, y), draw_rates(X, y)
    text = f"""
# Speed of posterior draws and diagnostics

Seoul's maximum temperatures, {LABELS} labels and {X.shape[1]} features with f0, on
{harness.hardware()}. Effective draws are ArviZ's bulk size for the worst parameter.
trueup's time covers the fit and the whole ArviZ export: the residual at every label, predictive
draws, log likelihoods and prior draws. The peer's covers one chain of {PEER_WARMUP} warm-up steps
and {PEER_DRAWS} draws of three parameters, and nothing else. Rates leave out compilation.

{harness.markdown_table(rates, 2)}

{harness.markdown_table(costs)}
"""
    harness.write_report(options.out, "posterior_speed", text, pd.concat([rates, costs]))


if __name__ == "__main__":
    main()
