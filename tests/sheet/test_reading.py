import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trueup import InputError
from trueup.inputs.files.tables import read_table
from trueup.reporting.files import write_table
from trueup.sheet import make_sheet, read_sheets

ROWS = 300
RNG = np.random.default_rng(0)
TRUTH = RNG.choice(["cat", "dog"], ROWS)
FEATURES = RNG.normal(size=(ROWS, 2))
TABLE = pd.DataFrame(
    {
        "n": np.arange(ROWS),
        "code": [f"{n:05d}" for n in range(ROWS)],
        "size": FEATURES[:, 0] / 3,
        "day": pd.date_range("2024-01-01", periods=ROWS),
        "note": "=1+1",
    }
)
SHEET = make_sheet(TABLE, FEATURES, 60)
AUDIT = SHEET.n[30:].to_numpy()


def filled(sheet=SHEET, blank=()):
    labels = pd.Series(TRUTH[sheet.n], sheet.index).mask(sheet.index.isin(blank))
    return sheet.assign(trueup_label=labels)


def rows_of(mask):
    return set(np.flatnonzero(mask))


def test_half_is_spread_and_half_an_audit_of_other_rows():
    assert SHEET.trueup_role.tolist() == ["spread"] * 30 + ["audit"] * 30
    assert SHEET.n.is_unique and SHEET.trueup_id.is_unique and SHEET.trueup_label.isna().all()
    pd.testing.assert_frame_equal(SHEET[TABLE.columns], TABLE.loc[SHEET.n].reset_index(drop=True))
    pd.testing.assert_frame_equal(SHEET, make_sheet(TABLE, FEATURES, 60))


def test_a_filled_sheet_gives_each_row_its_label_and_role():
    found = read_sheets([filled()], TABLE)
    assert rows_of(found.labels.notna()) == set(SHEET.n)
    assert (found.labels[SHEET.n] == TRUTH[SHEET.n]).all()
    assert rows_of(found.chosen) == set(SHEET.n[:30]) and rows_of(found.audit) == set(AUDIT)
    assert not found.skipped.any() and "30 are filled in" in repr(found)


@pytest.mark.parametrize("name", ["sheet.csv", "sheet.xlsx", "sheet.parquet"])
def test_a_spreadsheet_may_sort_reformat_and_add_to_the_sheet(tmp_path, name):
    edited = filled().sort_values("size").drop(columns="trueup_role").assign(comment="ok")
    edited = edited.assign(size=edited["size"].round(2), code=edited.code.astype(int))
    edited = edited.assign(day=edited.day.dt.strftime("%d/%m/%y")).iloc[:, ::-1]
    write_table([edited.reindex([*edited.index, 998, 999])], tmp_path / name, for_people=True)
    found = read_sheets([read_table(tmp_path / name)], TABLE)
    pd.testing.assert_frame_equal(found.to_frame(), read_sheets([filled()], TABLE).to_frame())


def test_the_table_may_be_sorted_and_gain_columns():
    table = TABLE.sample(frac=1, random_state=0).iloc[:, ::-1].assign(f0=0.5, y=None)
    found = read_sheets([filled(blank=[35]).drop(index=36)], table, target="y").to_frame()
    expected = read_sheets([filled(blank=[35, 36])], TABLE).to_frame()
    pd.testing.assert_frame_equal(found.sort_index(), expected)


def test_blanks_before_the_last_filled_audit_row_are_skipped_and_later_ones_are_not():
    sheet = filled(blank=[2, 31, *range(50, 60)])
    sheet.loc[40, "trueup_label"] = "  "
    found = read_sheets([sheet[::-1]], TABLE)
    assert rows_of(found.skipped) == set(SHEET.n[[31, 40]])
    assert rows_of(found.audit) == set(AUDIT) and found.chosen.sum() == 29


@given(st.sets(st.integers(30, 59), max_size=29))
def test_deleting_audit_rows_is_the_same_as_leaving_them_blank(gone):
    deleted = read_sheets([filled().drop(index=list(gone))], TABLE)
    blank = read_sheets([filled(blank=gone)], TABLE)
    pd.testing.assert_frame_equal(deleted.to_frame(), blank.to_frame())


@given(st.sets(st.integers(0, 58), max_size=50))
def test_no_deletion_hides_a_skipped_row(gone):
    found = read_sheets([filled().drop(index=list(gone))], TABLE)
    assert set(AUDIT) & set(SHEET.n[list(gone)]) <= rows_of(found.skipped)
    assert rows_of(found.skipped) <= set(SHEET.n[list(gone)])


def test_copies_of_a_sheet_merge_and_their_raters_are_combined():
    halves = [filled(blank=range(0, 60, 2)), filled(blank=range(1, 40, 2))]
    halves[1]["trueup_label"] = halves[1].trueup_label.str.upper()
    found = read_sheets(halves, TABLE)
    assert found.labels.notna().sum() == 60 and not found.skipped.any()
    raters = [filled() for _ in range(3)]
    raters[0].loc[:11, "trueup_label"] = "bird"
    found = read_sheets(raters, TABLE)
    assert (found.labels[SHEET.n] == TRUTH[SHEET.n]).all() and found.ratings.count().sum() == 180
    accuracy = found.agreement.set_index("metric").loc["accuracy"]
    assert accuracy.lower < accuracy.value == pytest.approx(1 - 12 * 2 / 180)
    scores = [SHEET.assign(trueup_label=SHEET.n % 5 + shift) for shift in (0, 0, 3)]
    assert (read_sheets(scores, TABLE).labels == TABLE.n % 5).sum() == 60
    assert (read_sheets(scores, TABLE, task="regression").labels == TABLE.n % 5 + 1).sum() == 60
    with pytest.raises(InputError, match="has different labels in the sheets and the table"):
        read_sheets([filled()], TABLE.assign(y="cat"), target="y")


def test_a_later_round_audits_afresh_and_the_old_audit_trains():
    first = filled(blank=[33])
    second = make_sheet(TABLE, FEATURES, 40, earlier=[first])
    done = set(first.n[first.trueup_label.notna()])
    assert not done & set(second.n)
    for sheets in ([first, filled(second)], [filled(second), first]):
        found = read_sheets(sheets, TABLE)
        assert rows_of(found.audit) == set(second.n[20:]) and not found.skipped.any()
        assert rows_of(found.chosen) == done | set(second.n[:20]) and found.round == 2
    assert rows_of(read_sheets([first, second], TABLE).audit) == set(AUDIT)


def test_the_audit_is_uniform_over_the_rest_and_rows_skipped_before_stay_in_it():
    table, features = TABLE[:24], FEATURES[:24]
    first = filled(make_sheet(table, features, 8), blank=[4, 5])
    counts, chances = np.zeros((2, 24))
    for seed in range(80):
        sheet = make_sheet(table, features, 12, earlier=[first], random_state=seed)
        counts[sheet.n[6:]] += 1
        chances[np.setdiff1d(range(24), [*sheet.n[:6], *first.n.drop([4, 5])])] += 1
    assert chances[first.n[[4, 5]]].sum() > 0
    assert (np.abs(counts - chances / 2) <= 3.5 * np.sqrt(chances / 4)).all()


def test_labels_in_the_table_are_kept_and_not_asked_for_again():
    table = TABLE.assign(y=np.where(TABLE.n < 250, TABLE.n / 2, np.nan))
    sheet = make_sheet(table, FEATURES, 20, target="y")
    assert sheet.n.min() >= 250 and "y" not in sheet
    found = read_sheets([sheet.assign(trueup_label=sheet.n / 2)], table, target="y")
    assert found.labels.dtype == float and found.labels.notna().sum() == 270
    assert (found.labels == TABLE.n / 2).sum() == 270 and found.chosen.sum() == 10


def test_identical_rows_and_embedding_cells_are_no_obstacle():
    table = pd.DataFrame({"text": ["same"] * 10, "vector": list(FEATURES[:10])})
    sheet = make_sheet(table, table, 10)
    assert "vector" not in sheet and sheet.trueup_id.is_unique
    assert read_sheets([sheet.assign(trueup_label=-1)], table).labels.tolist() == [-1] * 10


def test_a_row_keeps_its_id_in_every_sheet():
    other = make_sheet(TABLE, FEATURES, 200, random_state=1).merge(SHEET, on="n")
    assert len(other) > 20 and (other.trueup_id_x == other.trueup_id_y).all()


@pytest.mark.parametrize(
    "table", [TABLE[:-1], TABLE.assign(size=TABLE["size"].to_numpy()[::-1]), TABLE[["n"]] + 1]
)
def test_a_sheet_from_another_table_is_refused(table):
    with pytest.raises(InputError, match="another table"):
        read_sheets([filled()], table)


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        (filled().drop(columns="trueup_id"), "needs its columns"),
        (filled()[:0], "no rows"),
        (filled().assign(trueup_id=np.roll(SHEET.trueup_id, 1)), "only some columns were sorted"),
        (filled().assign(trueup_id=SHEET.trueup_id.mask(SHEET.index == 3)), "row 3"),
        (filled().replace("-spread-", "-audit-", regex=True), "edited"),
    ],
)
def test_a_damaged_sheet_is_refused(sheet, message):
    with pytest.raises(InputError, match=message):
        read_sheets([sheet], TABLE)


def test_a_budget_above_the_pool_is_refused():
    with pytest.raises(InputError, match="budget of 250 is more than the pool's 240"):
        make_sheet(TABLE, FEATURES, 250, earlier=[filled()])
