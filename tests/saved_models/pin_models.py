"""Save one model of every kind of setting in the current format, with what it predicts."""

import json
from operator import attrgetter
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import trueup
from trueup.storage import FORMAT_VERSION
from trueup.terms import Effect, Linear, Periodic, Smooth

GATE = ["gate_.log_bayes_factor", "gate_.units", "gate_.is_open", "threshold"]
GUARANTEE = [f"guarantee_.{name}" for name in ("cut", "holds", "audit_labels", "audit_errors")]
KEPT = {
    trueup.ResidualRegressor: [*GATE, "link", "noise", "wild_rows_", "encoder_.is_embedding"],
    trueup.ResidualClassifier: [*GATE, "classes_", "sampling_", "logits", "basis_size"],
    trueup.SelectiveClassifier: [*GUARANTEE, "max_error", "confidence", "classes_", "trained_"],
    trueup.SelectiveRegressor: [*GUARANTEE, "max_error", "tolerance"],
    trueup.RewriteClassifier: ["classes_", "step_", "hidden"],
}


def basic_models():
    rng = np.random.default_rng(0)
    kind = rng.integers(2, size=120)
    X = pd.DataFrame(
        {
            "x": (rng.normal(size=120) + 4 * kind).round(2),
            "site": rng.choice(["a", "b"], 120),
            "day": pd.date_range("2020", periods=120, freq="5D").astype(str),
            "f0": rng.uniform(0.3, 0.7, 120).round(2),
        }
    )
    numbers = (X.f0 + np.exp(X.x / 4 + rng.normal(0, 0.1, 120)))[:30].reindex(X.index)
    classes = pd.Series(kind).where(X.index < 90)
    student = trueup.ResidualRegressor(f0="f0", noise="student", link="log", draws=100)
    expanded = trueup.ResidualClassifier(f0="f0", basis_size=20, inference="nuts", draws=200)
    models = {
        "regressor": trueup.ResidualRegressor(f0="f0").fit(X, numbers),
        "sampled": student.fit(X, numbers),
        "selective": trueup.SelectiveClassifier(f0="f0").fit(X.drop(columns="day"), classes),
        "expanded": expanded.fit(X[["x", "site", "f0"]], classes),
        "rewrite": trueup.RewriteClassifier().fit(X, classes),
    }
    return {name: (model, X) for name, model in models.items()}


def regressors():
    rng, rows = np.random.default_rng(1), 120
    X = pd.DataFrame(
        {
            "x": rng.normal(size=rows).round(3),
            "gappy": np.where(rng.random(rows) < 0.2, np.nan, rng.normal(size=rows).round(2)),
            "code": rng.integers(3, size=rows),
            "station": [f"s{n}" for n in rng.integers(12, size=rows)],
            "day": pd.date_range("2020-01-13", periods=rows, freq="7D").strftime("%d/%m/%Y"),
            "id": np.arange(rows),
            "f0": rng.uniform(2, 6, rows).round(2),
        }
    )
    labelled = rng.permutation(rows) < 40
    noise = rng.normal(0, 0.2, rows)
    y = (X.f0 + 1 + np.sin(X.x) + X.code / 2 + noise).where(labelled)
    few = X[["x", "f0"]]
    chance = few.assign(f0=X.f0 / 20)
    wide = pd.DataFrame(rng.normal(size=(rows, 64)).round(2)).add_prefix("e").assign(f0=X.f0)

    def model(prior=None, **settings):
        return trueup.ResidualRegressor(prior, f0="f0", **settings)

    own = trueup.Prior(2.0, (0.5, 2.0), 2.5, (1, 0, 1, 2), 0.0, 0.5)
    structure = {"groups": "station", "time": "day", "chosen": labelled & (X.index % 5 == 0)}
    outside = {"groups": np.arange(rows) // 6, "time": np.arange(rows)}
    return {
        "structured": (model(categorical=["code"]).fit(X, y, **structure), X),
        "outside_structure": (model().fit(few, y, **outside), few),
        "own_prior": (model(own, threshold=0.5).fit(few, y), few),
        "shut": (model().fit(few, (X.f0 + noise).where(labelled)), few),
        "wild": (model().fit(few, y + 300 * (X.index == y.first_valid_index())), few),
        "basis": (model(trueup.Prior(basis_size=15)).fit(few, y), few),
        "log": (model(link="log").fit(few, (y - 5).clip(lower=0) * 4), few),
        "yes_no": (model().fit(chance, (X.x > -1).astype(float).where(labelled)), chance),
        "nuts": (model(inference="nuts", draws=100).fit(few, y), few),
        "varying": (model(noise="varying", draws=100).fit(few, y), few),
        "label_error": (model(draws=100).fit(few, y, label_error=np.full(rows, 0.1)), few),
        "embedding": (model().fit(wide, y), wide),
        "run_numbers": (trueup.run(X.assign(y=y), "y", "f0", groups="station").model, X),
    }


def outcomes():
    rng, rows = np.random.default_rng(3), 120
    X = pd.DataFrame(rng.normal(size=(rows, 2)).round(2), columns=["x", "f0"])
    X = X.assign(t=np.arange(rows), site=rng.integers(3, size=rows), n=rng.integers(2, 9, rows))
    noisy = X.f0 + 1 + np.sin(X.x) + rng.normal(0, 0.3, rows)
    rate, share = X.assign(f0=np.exp(X.f0).round(2)), X.assign(f0=expit(X.f0).round(2))
    terms = [Smooth("x", 1.0) * Periodic("t", 12), Effect("site"), Linear("f0"), Smooth("t")]
    members = X.assign(m=X.f0 + rng.normal(0, 0.3, rows).round(2))

    within = trueup.SelectiveRegressor(1.0, 0.2, regressor=trueup.ResidualRegressor(f0="f0"))

    def fitted(table, y, details=None, **settings):
        model = trueup.ResidualRegressor(**{"f0": "f0"} | settings)
        return model.fit(table, np.where(X.index < 40, y, np.nan), **details or {}), table

    return {
        "count": fitted(rate, rng.poisson(np.exp(noisy)), noise="count"),
        "amount": fitted(rate, (np.exp(noisy) - 1).clip(lower=0), noise="amount"),
        "binomial": fitted(share, rng.binomial(X.n, expit(noisy)) / X.n, {"trials": "n"}),
        "ordinal": fitted(X.assign(f0=X.f0 + 3), (noisy + 3).round().clip(1, 5), noise="ordinal"),
        "censored": fitted(X, noisy.clip(lower=0), {"censored": -1 * (noisy < 0)}),
        "weighted": fitted(X, noisy, {"sample_weight": "n"}, bounds=(-5, 6)),
        "angles": fitted(X.assign(f0=90 * X.f0 % 360), 90 * noisy % 360, period=360),
        "terms": fitted(X, noisy, prior=trueup.Prior(size=1.0, noise=0.3, terms=terms)),
        "tolerance": (within.fit(X, noisy.where(X.index < 100)), X),
        "ensemble": fitted(members, noisy, f0=["f0", "m"]),
    }


def classifiers():
    rng, rows = np.random.default_rng(2), 240
    names, kind = np.array(["cat", "dog", "owl"]), rng.integers(3, size=rows)
    logits = (2 * np.eye(3)[kind] + rng.normal(size=(rows, 3)) + [1.5, 0, 0]).round(2)
    columns = [f"p_{name}" for name in names]
    plain = pd.DataFrame(rng.normal(size=(rows, 2)) + 5 * np.eye(3)[kind, :2]).round(2)
    plain = plain.add_prefix("x")
    X = plain.assign(**dict(zip(columns, softmax(logits, axis=1).round(4).T, strict=True)))
    as_logits = plain.assign(**dict(zip(columns, logits.T, strict=True)))
    verdicts = plain.assign(verdict=names[logits.argmax(axis=1)])
    dated = X.assign(
        batch=[f"b{n // 8}" for n in range(rows)],
        day=pd.date_range("2021", periods=rows).astype(str),
    )
    y, many = (pd.Series(names[kind]).where(X.index < count) for count in (60, 160))
    by_class = pd.Series(names[kind]).where(pd.Series(kind).groupby(kind).cumcount() < 15)
    shares = {"cat": 0.3, "dog": 0.3, "owl": 0.4}
    audit = (X.index >= 60) & (X.index < 170)
    marks = {"chosen": X.index < 60, "skipped": X.index == 160, "audit": audit}
    residual, selective = trueup.ResidualClassifier, trueup.SelectiveClassifier
    by_verdict = selective({"cat": 0.3, "dog": 0.4}, 0.8, columns, min_recall={"owl": 0.5})
    counts = {"cat": 30, "dog": 30, "owl": 40}
    estimated = trueup.estimate_class_prior(by_class, f0=X[columns])
    head = trueup.RewriteClassifier(trueup.ClassPrior.dirichlet(dict.fromkeys(names, 9)), hidden=4)
    return {
        "probabilities": (residual(columns).fit(X, y), X),
        "logits": (residual(columns, logits=True).fit(as_logits, y), as_logits),
        "verdicts": (residual("verdict").fit(verdicts, y), verdicts),
        "no_f0": (residual().fit(plain, y), plain),
        "by_class": (residual(columns, class_prior=shares).fit(X, by_class), X),
        "grouped": (residual(columns).fit(dated, many, groups="batch", time="day"), dated),
        "audited": (selective(0.15, 0.8, columns).fit(X, many, **marks), X),
        "run_classes": (trueup.run(X.assign(y=many), "y", "p_*").model, X),
        "hidden": (head.fit(plain, y), plain),
        "by_verdict": (by_verdict.fit(X, many), X),
        "certified": (trueup.run(X.assign(y=many), "y", "p_*", certify=True).model, X),
        "run_by_class": (trueup.run(X.assign(y=by_class), "y", "p_*", class_prior=counts).model, X),
        "estimated_prior": (residual(columns, class_prior=estimated).fit(X, by_class), X),
    }


def pin(models, folder):
    folder.mkdir(exist_ok=True)
    for name, (model, X) in models.items():
        path = folder / f"{name}.model"
        assert not path.exists(), f"{path} is pinned already."
        model.save(path)
        trueup.predict(model, X[:: len(X) // 8], out=path.with_suffix(".csv"))
        kept = {key: np.asarray(attrgetter(key)(model)).tolist() for key in KEPT[type(model)]}
        path.with_suffix(".json").write_text(json.dumps(kept) + "\n")


if __name__ == "__main__":
    here = Path(__file__).parent / f"format{FORMAT_VERSION}"
    pin(basic_models() | regressors() | outcomes() | classifiers(), here)
