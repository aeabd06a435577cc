"""Whatever happens to the disk cache of key indexes costs time, and never a row."""

import resource
import shutil
import signal
import stat

import pytest
from large_table import LargeTable
from support import upserts
from support.calve import Calve

ROWS = 300_000
# An index takes several bytes for each row, and a marker takes next to none.
MIN_INDEX_BYTES = ROWS


@pytest.fixture(scope="module")
def loaded(binary, duck, tmp_path_factory):
    return LargeTable(Calve(binary, tmp_path_factory.mktemp("large")), duck, 2, ROWS // 2)


@pytest.fixture
def table(loaded):
    loaded.reset()
    return loaded


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CALVE_KEY_CACHE", str(tmp_path / "cache" / "keys"))
    return tmp_path / "cache" / "keys"


def files(cache):
    return sorted(path for path in cache.rglob("*") if path.is_file())


def indexes(cache):
    return [path for path in files(cache) if path.stat().st_size >= MIN_INDEX_BYTES]


def rewrite(change):
    """Damage that changes the bytes of each index in place."""

    def damage(cache):
        for path in indexes(cache):
            path.write_bytes(change(bytearray(path.read_bytes())))

    return damage


def flip_bits(data):
    """The ends stay whole, so that only a check of the entries themselves can notice."""
    some = slice(len(data) // 4, -len(data) // 4, 61)
    data[some] = bytes(byte ^ 0x10 for byte in data[some])
    return data


def zero_the_middle(data):
    quarter = len(data) // 4
    data[quarter : 3 * quarter] = bytes(2 * quarter)
    return data


def swap_pages(data):
    """Each page stays whole, but lies in the wrong place."""
    third = len(data) // 3 // 4096 * 4096
    inside = data[4096 : 4096 + 2 * third]
    data[4096 : 4096 + 2 * third] = inside[third:] + inside[:third]
    return data


DAMAGE = {
    "deleted": shutil.rmtree,
    "flipped": rewrite(flip_bits),
    "truncated": rewrite(lambda data: data[: len(data) // 2]),
    "emptied": rewrite(lambda data: b""),
    "zeroed": rewrite(lambda data: bytes(len(data))),
    "zeroed-inside": rewrite(zero_the_middle),
    "swapped": rewrite(swap_pages),
}


def warm(cache, upsert):
    """Two searches must be enough to store an index."""
    for _ in range(2):
        upsert()
    assert indexes(cache)


def test_the_second_search_stores_a_private_index_and_the_third_reuses_it(table, cache):
    table.upsert(umask=0)
    assert files(cache) and not indexes(cache)
    table.upsert(umask=0)
    stored = {path: path.stat().st_ino for path in indexes(cache)}
    assert stored
    table.upsert(umask=0)
    assert {path: path.stat().st_ino for path in indexes(cache)} == stored
    for path in [cache, *cache.rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600), path
    table.check()


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_between_two_runs(table, cache, damage):
    warm(cache, table.upsert)
    DAMAGE[damage](cache)
    table.upsert()
    table.check()


@pytest.mark.parametrize("damage", ["deleted", "flipped", "truncated", "swapped"])
def test_damage_under_a_running_stream(table, cache, start, damage):
    job = start(*table.command, "--commit-every=10ms")

    def upsert():
        text, counts = table.batch(present=80, absent=5)
        upserts.commit(job, table.path, text)
        assert upserts.upsert_counts(table.path)[-1] == counts

    warm(cache, upsert)
    DAMAGE[damage](cache)
    upsert()
    job.close()
    table.check()


def test_a_cache_that_is_too_small_stays_within_its_size(table, cache, monkeypatch):
    monkeypatch.setenv("CALVE_KEY_CACHE_SIZE", "1MiB")
    for _ in range(3):
        table.upsert()
        assert sum(path.stat().st_size for path in files(cache)) <= 1 << 20
    table.check()


def test_a_disk_that_fills_while_an_index_is_written(table, cache):
    def limit_file_size():
        # The table's new files fit within this limit, and an index does not.
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2 * MIN_INDEX_BYTES,) * 2)

    for _ in range(3):
        table.upsert(preexec_fn=limit_file_size)
    assert not indexes(cache)
    table.check()


def test_a_cache_that_cannot_be_created(table, cache):
    cache.parent.write_text("This file is where the cache's folder would be.")
    for _ in range(3):
        table.upsert()
    table.check()


def test_keys_whose_hashes_collide_are_not_confused(calve, duck, cache):
    """With 32-bit hashes, about 12 of 50,000 new keys collide with one of a million stored keys."""
    table = LargeTable(calve, duck, 1, 1_000_000)
    for _ in range(2):
        table.upsert(present=10, absent=10)
    assert indexes(cache)
    table.upsert(present=1000, absent=50_000)
    table.check()
