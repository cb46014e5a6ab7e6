import tracemalloc
from unittest.mock import patch

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.pools.cases import as_folder, forecasts
from trueup import InputError
from trueup.arrays import thinned
from trueup.inputs.files.tables import read_table
from trueup.pools import parts
from trueup.pools.sources import open_embeddings, open_pool

NUMBERS = np.arange(120.0).reshape(40, 3)


@given(
    st.integers(1, 45), st.integers(1, 40), st.lists(st.integers(0, 39), min_size=1, unique=True)
)
def test_any_chunks_give_each_row_once_and_gather_in_the_order_asked(size, block, positions):
    table = pd.DataFrame(NUMBERS)
    sources = [NUMBERS, table, da.from_array(NUMBERS, (block, 2)), dd.from_pandas(table, block)]
    with patch.object(parts, "CELLS_PER_CHUNK", 32 * size):
        for pool in map(open_pool, sources):
            found = list(pool.map(lambda chunk, start: (start, np.asarray(chunk)), ""))
            assert max(len(chunk) for _, chunk in found) <= size
            assert [3 * start for start, _ in found] == [chunk[0, 0] for _, chunk in found]
            np.testing.assert_array_equal(np.vstack([chunk for _, chunk in found]), NUMBERS)
            np.testing.assert_array_equal(pool.take(np.array(positions)), NUMBERS[positions])


@given(st.sets(st.integers(0, 29)), st.integers(1, 35), st.integers(0, 9))
def test_thinning_is_a_plain_draw_from_the_other_rows(kept, count, seed):
    kept = np.array(sorted(kept), dtype=int)
    others = np.setdiff1d(range(30), kept)
    if len(others) > count:
        others = np.random.default_rng(seed).choice(others, count, replace=False)
    np.testing.assert_array_equal(thinned(kept, 30, count, seed), np.union1d(kept, others))


def test_chunks_of_parquet_read_as_the_whole_does(chunks_of):
    late_gap = np.arange(300) == 290
    table = forecasts(300).assign(
        flag=pd.array(np.arange(300) % 2 == 0, "boolean"),
        small=pd.array(np.arange(300) % 7, "Int8"),
        long_id=pd.array(2**60 + np.arange(300), "Int64"),
    )
    table.loc[late_gap, ["flag", "small", "long_id"]] = None
    table.to_parquet("by_site", partition_cols="site", index=False, max_rows_per_group=70)
    chunks_of(40)
    pool, whole = open_pool("by_site"), read_table("by_site")
    assert all(pool.map(lambda chunk, start: chunk.dtypes.equals(whole.dtypes), ""))
    pd.testing.assert_frame_equal(pool.whole(), whole)
    rows = np.array([299, 3, 150])
    pd.testing.assert_series_equal(pool["site"].take(rows), whole.site[rows])


def test_memory_does_not_grow_with_the_file(chunks_of):
    np.save("e.npy", np.ones((50_000, 20)))
    chunks_of(500)
    tracemalloc.start()
    total = sum(open_pool("e.npy").map(lambda chunk, start: (2 * chunk).sum(), ""))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == 2_000_000 and peak < 1_000_000


@pytest.mark.parametrize(
    ("embeddings", "message"),
    [
        (np.ones((3, 2)), "each of the table's 4 rows"),
        (np.ones(4), r"\(rows, width\)"),
        (np.full((4, 2), "a"), "must hold numbers"),
        ("nowhere.npy", "cannot be read as a .npy"),
    ],
)
def test_embeddings_must_match_the_table(embeddings, message):
    with pytest.raises(InputError, match=message):
        open_embeddings(open_pool(forecasts(4)), embeddings)


def test_embeddings_are_not_matched_to_files_whose_order_is_in_doubt():
    table, embeddings = forecasts(44), np.ones((44, 2))
    assert len(open_embeddings(open_pool(as_folder(table, "padded", 11)), embeddings)) == 44
    with pytest.raises(InputError, match=r"part\.10\.parquet comes before part\.2\.parquet"):
        open_embeddings(open_pool(as_folder(table, "bare", 11, "part.{}.parquet")), embeddings)


def test_a_damaged_file_or_an_empty_table_is_named():
    folder = as_folder(forecasts(30), "parts")
    (folder / "part-01.parquet").write_bytes(b"not parquet")
    with pytest.raises(InputError, match="part-01"):
        open_pool(folder)
    with pytest.raises(InputError, match="no rows"):
        open_pool(dd.from_pandas(forecasts(30), 3).query("wind < 0"))
