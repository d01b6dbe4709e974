import os
import pickle
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from tiffin import TiffinError
from tiffin.photos import cache
from tiffin.photos.cache import cache_photos
from tiffin.photos.find import find_photos

SHORT_SIDE = 48
PHOTO_COUNT = 48
RAW_BYTES = PHOTO_COUNT * SHORT_SIDE * SHORT_SIDE * 3


@pytest.fixture
def directory(plates, tmp_path, monkeypatch):
    monkeypatch.setenv("TIFFIN_CACHE", str(tmp_path / "cache"))
    return shutil.copytree(plates.dishes / "test", tmp_path / "photos")


@pytest.fixture
def decoded_paths(monkeypatch):
    """The paths of the photos that have been decoded into the cache."""
    paths, decode = [], cache.decode_with_fingerprint

    def record_and_decode(photos, index, short_side):
        paths.append(photos.path(index))
        return decode(photos, index, short_side)

    monkeypatch.setattr(cache, "decode_with_fingerprint", record_and_decode)
    return paths


def load_cached(source, short_side=SHORT_SIDE):
    return cache_photos(find_photos(source), short_side)


def matches_originals(cached):
    return all(
        np.array_equal(cached[i], cached.photos.decode(i, cached.short_side)) for i in range(len(cached))
    )


def list_cache_files(directory, pattern="*.pixels"):
    return sorted((directory.parent / "cache").rglob(pattern))


def test_overlapping_sets_decode_each_photo_once(directory, decoded_paths):
    files_before = sorted(directory.rglob("*"))
    assert len(load_cached(directory / "fries")) == len(decoded_paths) == 12
    assert matches_originals(load_cached(directory))
    assert matches_originals(load_cached(directory / "noodles"))
    assert len(decoded_paths) == len(set(decoded_paths)) == PHOTO_COUNT
    assert sorted(directory.rglob("*")) == files_before


def test_pixels_are_memory_mapped_and_support_take_and_pickle(directory):
    cached = load_cached(directory)
    assert np.shares_memory(cached[3], cached[3])
    assert not cached[3].flags.writeable
    assert len(pickle.dumps(cached)) < RAW_BYTES / 20
    subset = pickle.loads(pickle.dumps(cached.take([40, 2])))
    assert matches_originals(subset)
    assert subset.photos.labels.tolist() == [3, 0]
    assert np.array_equal(subset.fingerprints, cached.fingerprints[[40, 2]])
    assert len(cached.take([])) == len(cache_photos(cached.photos.take([]), SHORT_SIDE)) == 0


def test_modified_file_with_same_size_and_mtime_is_decoded_again(directory):
    path = directory / "fries/solid.bmp"
    Image.new("RGB", (8, 8), "red").save(path)
    status = path.stat()
    assert load_cached(path)[0][0, 0].tolist() == [255, 0, 0]
    Image.new("RGB", (8, 8), "blue").save(path)
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        path.touch()
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert load_cached(path)[0][0, 0].tolist() == [0, 0, 255]


def test_entries_from_another_decoder_version_are_not_served(directory, decoded_paths, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(cache, "hash_text", lambda _: 0)  # Gives format 1 keys, which have no version.
        load_cached(directory)
    load_cached(directory)
    assert len(decoded_paths) == 2 * PHOTO_COUNT


def test_cache_is_private_and_existing_cache_is_restricted(directory):
    load_cached(directory)
    photo_cache = directory.parent / "cache/photos-1"
    assert stat.S_IMODE(photo_cache.stat().st_mode) == 0o700
    photo_cache.chmod(0o755), photo_cache.parent.chmod(0o755)
    load_cached(directory)
    assert stat.S_IMODE(photo_cache.stat().st_mode) == 0o700
    assert stat.S_IMODE(photo_cache.parent.stat().st_mode) == 0o755


def test_unreadable_and_deleted_photos_are_skipped_with_a_warning(directory, caplog):
    photos = find_photos(directory)
    photos.path(0).unlink()
    photos.path(13).write_bytes(b"text")
    cached = cache_photos(photos, SHORT_SIDE)
    reasons = [reason for _, reason in cached.photos.skipped]
    assert reasons == ["is missing", "is not an image in a supported format"]
    assert [record.levelname for record in caplog.records if "Skipped" in record.message] == ["WARNING"]
    assert np.bincount(cached.photos.labels).tolist() == [11, 11, 12, 12]
    assert matches_originals(cached)
    with pytest.raises(TiffinError, match="No photo"):
        load_cached([photos.path(13)])


@pytest.mark.parametrize("pattern", ["*.pixels", "*.index"])
@pytest.mark.parametrize(
    "corrupt",
    [
        lambda data: data[: len(data) // 3 + 5],
        lambda data: data[:350] + b"\xa5\x5a" * 4 + data[358:],
        lambda _: b"",
    ],
    ids=["truncated", "overwritten", "emptied"],
)
def test_corrupt_entries_are_never_served(directory, pattern, corrupt):
    expected_fingerprints = load_cached(directory).fingerprints
    [path] = list_cache_files(directory, pattern)
    path.write_bytes(corrupt(path.read_bytes()))
    for _ in range(2):
        assert matches_originals(cached := load_cached(directory))
        assert np.array_equal(cached.fingerprints, expected_fingerprints)


def test_reading_needs_either_the_original_or_the_cache_entry(directory):
    cached = load_cached(directory)
    pickled, expected = pickle.dumps(cached), cached[0].copy()
    cached.photos.path(0).unlink()
    assert np.array_equal(pickle.loads(pickled)[0], expected)
    shutil.rmtree(directory.parent / "cache")
    assert matches_originals(pickle.loads(pickled).take(range(1, PHOTO_COUNT)))
    with pytest.raises(TiffinError, match="modified or deleted"):
        pickle.loads(pickled)[0]


KILLED_WRITER_SCRIPT = """
import os, sys
from tiffin.photos import cache, find, shards
shards._FLUSH_INTERVAL_SECONDS, add = 0, shards.ShardWriter.add
def add_then_kill(writer, *entry):
    add(writer, *entry)
    if writer.size == 20 * 48 * 48 * 3:
        assert "torch" not in sys.modules
        os.kill(os.getpid(), 9)
shards.ShardWriter.add = add_then_kill
cache.cache_photos(find.find_photos(sys.argv[1]), 48)
"""


@pytest.mark.slow
def test_sigkill_keeps_flushed_entries(directory, decoded_paths):
    assert subprocess.run([sys.executable, "-c", KILLED_WRITER_SCRIPT, directory]).returncode == -9
    assert matches_originals(load_cached(directory))
    assert len(decoded_paths) == PHOTO_COUNT - 20


def test_keyboard_interrupt_keeps_written_entries(directory, decoded_paths, monkeypatch):
    decode = cache.decode_with_fingerprint

    def decode_until_interrupted(photos, index, short_side):
        if "onion_rings" in photos.names[index]:
            raise KeyboardInterrupt
        return decode(photos, index, short_side)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cache, "decode_with_fingerprint", decode_until_interrupted)
        load_cached(directory)
    decoded_paths.clear()
    assert matches_originals(load_cached(directory))
    assert 12 <= len(decoded_paths) < 20


def test_concurrent_callers_decode_each_photo_once(directory, decoded_paths):
    with ThreadPoolExecutor(3) as pool:
        assert all(map(matches_originals, pool.map(load_cached, [directory] * 3)))
    assert len(decoded_paths) == PHOTO_COUNT


def test_jpeg_is_used_when_raw_pixels_do_not_fit(directory, monkeypatch):
    monkeypatch.setenv("TIFFIN_CACHE_GB", str(0.6 * RAW_BYTES / 1e9))
    cached = load_cached(directory)
    assert list_cache_files(directory)[0].stat().st_size < 0.6 * RAW_BYTES
    assert np.abs(cached[5].astype(int) - cached.photos.decode(5, SHORT_SIDE)).mean() < 5


def test_least_recently_used_shard_is_evicted(directory, monkeypatch):
    monkeypatch.setenv("TIFFIN_CACHE_GB", str(2.5 * RAW_BYTES / 1e9))
    load_cached(directory, 46), load_cached(directory, 47)
    for path in list_cache_files(directory):
        os.utime(path, (0, int(path.parent.name)))
    load_cached(directory, 46), load_cached(directory, 48)
    assert [path.parent.name for path in list_cache_files(directory)] == ["46", "48"]


def test_full_disk_is_rejected_before_decoding(directory, decoded_paths, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(TiffinError, match="free some disk space"):
        load_cached(directory)
    assert not decoded_paths
