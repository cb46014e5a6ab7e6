import json
import os
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trueup
from trueup import storage

X = np.random.default_rng(0).normal(size=(40, 2))
Y = X[:, 0] + 1 + np.sin(X[:, 1])


@pytest.fixture(scope="module")
def model():
    prior = trueup.Prior(amplitude=2)
    return trueup.ResidualRegressor(prior, f0=lambda rows: rows[:, 0]).fit(X, Y)


def test_a_lambda_is_not_saved_and_the_loaded_model_asks_for_f0(model, tmp_path):
    model.save(tmp_path / "model")
    np.savez(tmp_path / "case", X=X, expected=model.predict_interval(X))
    script = """
import numpy as np, pytest, trueup
X, expected = np.load("case.npz").values()
model = trueup.load("model")
assert model.prior == trueup.Prior(amplitude=2) and model.gate_.is_open
assert (model.predict_interval(X, f0=X[:, 0]) == expected).all()
with pytest.raises(trueup.InputError, match="f0 is missing"):
    model.predict(X)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)


@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_damage_is_reported_or_harmless(model, tmp_path_factory, place, truncate):
    path = tmp_path_factory.mktemp("damage") / "model"
    model.save(path)
    content = bytearray(path.read_bytes())
    position = int(place * len(content))
    content[position] ^= 0xFF
    path.write_bytes(content[:position] if truncate else content)
    try:
        loaded = trueup.load(path)
    except trueup.ModelFileError as error:
        assert "damaged" in str(error)
    else:
        np.testing.assert_array_equal(loaded.predict(X, f0=X[:, 0]), model.predict(X))


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"format_version": storage.FORMAT_VERSION + 1}, "newer trueup"),
        ({"format_version": 1, "model": {"type": "run", "fields": {}}}, "not a trueup model"),
    ],
)
def test_newer_and_foreign_files_are_refused(tmp_path, document, message):
    with zipfile.ZipFile(tmp_path / "model", "w") as archive:
        archive.writestr("trueup-model.json", json.dumps(document))
    with pytest.raises(trueup.ModelFileError, match=message):
        trueup.load(tmp_path / "model")


def test_a_failed_save_keeps_the_earlier_file(model, tmp_path, monkeypatch):
    (tmp_path / "model").write_text("earlier")

    def full_disk(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "save", full_disk)
    with pytest.raises(OSError, match="No space"):
        model.save(tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_class_and_its_fields_can_be_renamed(tmp_path):
    @storage.storable("renamed_in_a_test")
    @dataclass
    class Before:
        size: int

    storage.save(Before(3), tmp_path / "model")

    @storage.storable("renamed_in_a_test", count="size")
    @dataclass
    class After:
        count: int

    assert storage.load(tmp_path / "model", str) == After(3)


@pytest.mark.parametrize("existing", [True, False])
@pytest.mark.parametrize("locked", "abc")
def test_files_are_replaced_together_or_not_at_all(tmp_path, monkeypatch, locked, existing):
    before = dict.fromkeys("abc" * existing, "old")
    for name in before:
        (tmp_path / name).write_text("old")
    replace = os.replace

    def refuse_the_locked_file(source, target):
        if Path(target).name == locked:
            raise PermissionError
        replace(source, target)

    monkeypatch.setattr(os, "replace", refuse_the_locked_file)
    with (
        pytest.raises(PermissionError, match=f"{locked} cannot be replaced"),
        storage.replacing_together([tmp_path / name for name in "abc"]) as scratches,
    ):
        for scratch in scratches:
            scratch.write_text("new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == before
