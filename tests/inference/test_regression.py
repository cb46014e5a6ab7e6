import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import expit

from tests.inference.simulated import at_least, covers, hide
from trueup import InputError, regress

FAMILIES = {"gaussian": "Gaussian", "binomial": "Binomial", "poisson": "Poisson"}


def simulated(rng, rows, family):
    """The judge sees the label through noise, and favours long answers."""
    table = pd.DataFrame({"length": rng.normal(size=rows), "topic": rng.choice([*"abc"], rows)})
    linear = 0.3 + 0.5 * table.length - 0.4 * (table.topic == "b")
    y = {
        "gaussian": rng.normal(linear, 1 + 0.3 * np.abs(table.length)),
        "binomial": rng.binomial(1, expit(linear)),
        "poisson": rng.poisson(np.exp(linear)),
    }[family]
    return table.assign(y=1.0 * y, judge=y + 0.4 * table.length + 0.4 * rng.normal(size=rows))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("is_grouped", [False, True])
def test_with_every_row_labelled_it_is_statsmodels_robust_fit(family, is_grouped):
    table = simulated(np.random.default_rng(0), 600, family)
    formula, groups = "y ~ length + C(topic)", np.arange(600) // 4 if is_grouped else None
    found = regress(formula, table, "judge", family=family, groups=groups).table()
    # Clusters of one row give HC1.
    clusters = {"groups": np.arange(600) if groups is None else groups}
    model = smf.glm(formula, table, family=getattr(sm.families, FAMILIES[family])())
    fit = model.fit(cov_type="cluster", cov_kwds=clusters)
    assert found["coef"].to_dict() == pytest.approx(fit.params.to_dict(), rel=1e-6)
    assert found["std err"].to_dict() == pytest.approx(fit.bse.to_dict(), rel=1e-6)
    np.testing.assert_allclose(
        found[["[0.05", "0.95]"]], fit.conf_int(0.1).loc[found.index], atol=0.004
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_coefficients_cover_where_regressing_on_the_judge_does_not(family):
    rng, records = np.random.default_rng(1), []
    for _ in range(12):
        table = simulated(rng, 900, family)
        found = regress(
            "y ~ length + C(topic)", table.assign(y=hide(table.y, 120)), "judge", family=family
        )
        records += [
            (covers(one, truth), one.effective_labels / 120)
            for one, truth in zip(found, [0.3, 0.5, -0.4, 0], strict=True)
        ]
    covered, worth = np.mean(records, axis=0)
    assert covered >= at_least(0.9, 48) and worth > 1.3
    if family == "gaussian":
        assert found.get("length").uncorrected == pytest.approx(0.9, abs=0.15)


def test_the_partly_known_column_may_be_a_predictor_with_classes():
    rng, records = np.random.default_rng(2), []
    for _ in range(25):
        hedges = rng.random(900) < 0.4
        words = [
            np.where(each, "yes", "no") for each in (hedges, hedges ^ (rng.random(900) < 0.12))
        ]
        table = pd.DataFrame({"score": 2 * hedges + rng.normal(size=900), "judge": words[1]})
        table["hedges"] = pd.Series(words[0][:120])
        found = regress("score ~ hedges", table, "judge").get("hedges[T.yes]")
        records.append((covers(found, 2), found.value, found.uncorrected, found.effective_labels))
    covered, value, uncorrected, worth = np.mean(records, axis=0)
    assert covered >= at_least(0.9, 25) and value == pytest.approx(2, abs=0.08)
    assert uncorrected < 1.6 and worth > 170


def test_chances_weigh_the_labels_and_gaps_in_other_columns_are_named():
    rng = np.random.default_rng(3)
    x = rng.normal(size=4000)
    chance = np.where(x > 0, 0.2, 0.04)
    y = np.where(rng.random(4000) < chance, x**2 + rng.normal(size=4000), np.nan)
    table = pd.DataFrame({"y": y, "x": np.where(np.arange(4000) % 10, x, np.nan), "p": chance})
    found = regress("y ~ x", table, probability="p")
    fit = smf.wls("y ~ x", table, weights=1 / chance).fit()
    assert found.get("x").labels_only == pytest.approx(fit.params["x"])
    assert "90.0% of rows" in repr(found) and "std err" in found._repr_html_()


TABLE = simulated(np.random.default_rng(4), 300, "binomial").pipe(
    lambda t: t.assign(y=hide(t.y, 80))
)


@pytest.mark.parametrize(
    ("formula", "table", "family", "message"),
    [
        ("y ~ length + twice", TABLE.assign(twice=2 * TABLE.length), "gaussian", "singular.*twice"),
        (
            "y ~ late",
            TABLE.assign(late=1 * (TABLE.index == 299)),
            "gaussian",
            "'late' is always zero",
        ),
        ("y ~ length", TABLE.assign(y=hide(TABLE.length > 0, 80)), "binomial", "separate"),
        (
            "y ~ C(topic)",
            TABLE.assign(y=TABLE.y * (TABLE.topic != "c")),
            "poisson",
            r"T\.c.*separate",
        ),
        ("y ~ length", TABLE.assign(y=TABLE.y * 3), "binomial", "row .*outside 0 to 1"),
        ("np.log(y) ~ length", TABLE, "gaussian", "no finite number"),
        ("y ~ lenght", TABLE, "gaussian", "Did you mean 'length'"),
        ("y + length", TABLE, "gaussian", "Cannot read the formula"),
        ("y ~ length", TABLE, "normal", "family must be one of"),
    ],
)
def test_a_model_that_the_labels_cannot_fit_is_an_error_that_says_why(
    formula, table, family, message
):
    with pytest.raises(InputError, match=message):
        regress(formula, table, "judge", family=family)


def test_a_term_that_one_label_decides_gets_no_number():
    found = regress("y ~ rare", TABLE.assign(rare=1 * (TABLE.index % 90 == 0)), "judge")
    assert np.isnan(found.get("rare").value) and "Too few labels" in found.get("rare").notes[0]
    assert np.isfinite(found.get("Intercept").interval).all()
