import io

import arviz as az
import matplotlib
import numpy as np
import pytest

import trueup
from tests.diagnostics.cases import numbers
from trueup.reporting.style import figure_style

NAME = r"$\frac$ <b>"


@pytest.fixture(scope="module")
def model():
    X, y, f0, _ = numbers(40)
    return trueup.ResidualRegressor().fit(X.rename(columns={"wind": NAME}), y, f0)


def svg(figure):
    with figure_style():
        figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None})
    return text.getvalue()


def test_figures_and_draws_ignore_the_users_settings(model):
    def everything():
        results = trueup.sensitivity(model), trueup.where_wrong(model)
        return [svg(trueup.plot(result)) for result in results], trueup.to_arviz(model, draws=10)

    figures, tree = everything()
    arviz = {
        "stats.ci_prob": 0.5,
        "stats.ci_kind": "hdi",
        "data.index_origin": 1,
        "data.sample_dims": ["sample"],
    }
    with az.rc_context(arviz), matplotlib.rc_context({"font.size": 30, "axes.grid": True}):
        changed_figures, changed_tree = everything()
    assert changed_figures == figures
    assert changed_tree.identical(tree)


def test_a_curve_shows_its_table_under_a_plain_name(model):
    profile = trueup.where_wrong(model)
    figure = trueup.plot(profile, covariates=NAME)
    expected = profile.curves[profile.curves.covariate == NAME]["mean"]
    np.testing.assert_array_equal(figure.axes[2].lines[-1].get_ydata(), expected)
    assert r"$\frac$ &lt;b&gt;" in svg(figure)


def test_what_cannot_be_drawn_is_named(model):
    with pytest.raises(trueup.InputError, match="Did you mean 'load'"):
        trueup.plot(trueup.where_wrong(model), covariates=["laod"])
    with pytest.raises(trueup.InputError, match="A Gate has no figure"):
        trueup.plot(model.gate_)
