"""The photo cache: each photo is decoded and downscaled once, and then read from a memory map."""

import io
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import AcquireReturnProxy, FileLock, Timeout
from numpy.lib.recfunctions import repack_fields
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from tiffin.errors import TiffinError, check_range
from tiffin.photos import shards
from tiffin.photos.decode import UnreadableError, compute_resized_size
from tiffin.photos.duplicates import FINGERPRINT_SIDE, Fingerprints, compute_fingerprint
from tiffin.photos.hashing import Keys, compute_content_keys, compute_stat_keys, hash_text
from tiffin.photos.parallel import read_parallel
from tiffin.photos.photo_set import PhotoSet, as_indices
from tiffin.progress import logger

MAX_SHORT_SIDE = 8192
# Part of every key. Change it whenever decoding gives different pixels, to invalidate existing entries.
_DECODER_VERSION = "2: ICC profiles are converted to sRGB"
_JPEG_QUALITY = 92
_JPEG_SIZE_RATIO = 1 / 7
"""The approximate size of a food photo's JPEG relative to its raw pixels."""
_HEADER_SAMPLE_COUNT = 32


class CachedPhotos:
    """Photos as read-only (height, width, 3) uint8 arrays. Thread-safe, and picklable for loader workers.

    Attributes:
        photos: The readable photos.
        short_side: The maximum length of a photo's shorter side.
        fingerprints: (photo_count, FINGERPRINT_BYTES), for the near-duplicate search.
    """

    def __init__(
        self,
        photos: PhotoSet,
        short_side: int,
        fingerprints: Fingerprints,
        shard_paths: list[Path],
        shard_indices: NDArray[np.int32],
        records: shards.Records,
    ) -> None:
        self.photos, self.short_side, self.fingerprints = photos, short_side, fingerprints
        self._shard_paths, self._shard_indices, self._records = shard_paths, shard_indices, records
        self._memory_maps: dict[int, NDArray[np.uint8]] = {}
        self._is_verified = np.zeros(len(photos), bool)

    def __len__(self) -> int:
        return len(self.photos)

    def __getitem__(self, index: int) -> NDArray[np.uint8]:
        offset, length, crc, height, width, is_jpeg = self._records[index].item()
        shard_index = int(self._shard_indices[index])
        if shard_index not in self._memory_maps:
            self._memory_maps[shard_index] = shards.map_shard(self._shard_paths[shard_index])
        content = self._memory_maps[shard_index][offset : offset + length]
        if not self._is_verified[index]:
            if zlib.crc32(content.data) == crc:
                self._is_verified[index] = True
            else:
                shards.delete_shard(self._shard_paths[shard_index])
                content = self._decode_original(index, bool(is_jpeg), crc)
        if is_jpeg:
            return np.asarray(Image.open(io.BytesIO(content.data), formats=["JPEG"]))
        return content.reshape(height, width, 3)

    def __reduce__(self) -> tuple[Any, ...]:
        return CachedPhotos, self._get_arguments(slice(None), self.photos)

    @property
    def shapes(self) -> NDArray[np.intp]:
        """(photo_count, 2) heights and widths of the cached pixels."""
        return np.column_stack([self._records["height"], self._records["width"]]).astype(np.intp)

    def take(self, selection: ArrayLike) -> "CachedPhotos":
        """Return the photos at `selection`, which is indices or a boolean mask."""
        indices = as_indices(selection)
        subset = CachedPhotos(*self._get_arguments(indices, self.photos.take(indices)))
        subset._memory_maps, subset._is_verified = self._memory_maps, self._is_verified[indices]
        return subset

    def _get_arguments(self, indices: slice | NDArray[np.intp], photos: PhotoSet) -> tuple[Any, ...]:
        return (
            photos,
            self.short_side,
            self.fingerprints[indices],
            self._shard_paths,
            self._shard_indices[indices],
            self._records[indices],
        )

    def _decode_original(self, index: int, is_jpeg: bool, crc: int) -> NDArray[np.uint8]:
        """Recreate a corrupt or evicted entry from the original photo."""
        with suppress(UnreadableError):
            content = _encode_entry(self.photos.decode(index, self.short_side), is_jpeg)
            if zlib.crc32(content) == crc:
                return np.frombuffer(content, np.uint8)
        raise TiffinError(
            f"{self.photos.path(index)} was modified or deleted, and its cache entry is lost; run the "
            "command again."
        )


def cache_photos(photos: PhotoSet, short_side: int) -> CachedPhotos:
    """Decode the photos that are not cached yet.

    Args:
        photos: The photos to cache. Unreadable ones are skipped with a warning.
        short_side: The maximum length of a photo's shorter side. Photos are never upscaled.

    Returns:
        The readable photos, in their original order.

    Raises:
        TiffinError: If no photo is readable, or the photos do not fit in the cache.
    """
    check_range("The photo size", short_side, 1, MAX_SHORT_SIDE)
    keys, _, unreadable = compute_stat_keys(photos)
    if photos.store is not None and (is_in_memory := keys == 0).any():
        keys[is_in_memory] = compute_content_keys(photos.take(is_in_memory))
    keys ^= np.uint64(hash_text(_DECODER_VERSION))
    directory = shards.make_shard_directory(short_side)
    shard_paths, shard_indices, records = shards.find_records(directory, keys)
    if (shard_indices < 0).sum() > len(unreadable):
        with _acquire_write_lock(directory, photos.root.resolve()):
            shard_paths, shard_indices, records = shards.find_records(directory, keys)
            missing = [i for i in photos.sort_for_reading(shard_indices < 0) if i not in unreadable]
            if missing:
                _write_shard(photos, short_side, keys, missing, shard_paths, unreadable)
                shard_paths, shard_indices, records = shards.find_records(directory, keys)
    if (shard_indices < 0).sum() > len(unreadable):
        raise TiffinError("The photo cache was cleared during this command; run it again.")

    readable = np.delete(np.arange(len(photos)), list(unreadable))
    cached = CachedPhotos(
        photos.skip_photos(unreadable),
        short_side,
        records["fingerprint"][readable],
        shard_paths,
        shard_indices[readable],
        repack_fields(records[["offset", "length", "crc", "height", "width", "is_jpeg"]])[readable],
    )
    # Mapped now, so that eviction by another process cannot affect this one.
    cached._memory_maps.update(enumerate(map(shards.map_shard, shard_paths)))
    return cached


def decode_with_fingerprint(
    photos: PhotoSet, index: int, short_side: int = FINGERPRINT_SIDE
) -> tuple[NDArray[np.uint8], Fingerprints]:
    """Return the photo at `index`, downscaled to `short_side`, and its fingerprint, without the cache."""
    pixels = photos.decode(index, short_side)
    is_large_enough = short_side >= FINGERPRINT_SIDE
    return pixels, compute_fingerprint(pixels if is_large_enough else photos.decode(index, FINGERPRINT_SIDE))


def _acquire_write_lock(directory: Path, root: Path) -> AcquireReturnProxy:
    """Serialize processes that cache the same photos, so that each photo is decoded once."""
    lock = FileLock(directory / f"{hash_text(str(root)):016x}.lock")
    try:
        return lock.acquire(blocking=False)
    except Timeout:
        logger.info("Waiting for another process that is caching the same photos.")
        return lock.acquire()


def _write_shard(
    photos: PhotoSet,
    short_side: int,
    keys: Keys,
    indices: list[int],
    shards_in_use: list[Path],
    unreadable: dict[int, str],
) -> None:
    raw_bytes = _estimate_raw_bytes(photos, indices, short_side)
    available_bytes = shards.get_available_bytes(shards_in_use)
    # Raw pixels may use half the space at most: the estimate is rough, and other datasets share the cache.
    is_jpeg = raw_bytes > available_bytes / 2
    required_bytes = round(raw_bytes * _JPEG_SIZE_RATIO) if is_jpeg else raw_bytes
    cache_full_error = TiffinError(
        f"The photo cache in {shards.get_cache_directory()} has {max(available_bytes, 0) / shards.GB:.2f} GB "
        f"available, and these photos need at least {max(required_bytes, available_bytes) / shards.GB:.2f} "
        "GB; free some disk space, increase TIFFIN_CACHE_GB, or set TIFFIN_CACHE to another directory."
    )
    if required_bytes > available_bytes:
        raise cache_full_error
    if is_jpeg:
        logger.info(f"Caching JPEGs, since raw pixels would need {raw_bytes / shards.GB:.1f} GB.")
    shards.evict_shards(required_bytes, shards_in_use)

    def read_entry(index: int) -> tuple[bytes, tuple[int, ...], bool, Fingerprints]:
        pixels, fingerprint = decode_with_fingerprint(photos, index, short_side)
        return _encode_entry(pixels, is_jpeg), pixels.shape[:2], is_jpeg, fingerprint

    with shards.ShardWriter(shards.make_shard_directory(short_side)) as writer:
        for index, entry in read_parallel(read_entry, indices, "Reading photos", unreadable):
            if writer.size + len(entry[0]) > available_bytes:
                raise cache_full_error
            writer.add(int(keys[index]), *entry)
    shards.evict_shards(0, [*shards_in_use, writer.path])


def _estimate_raw_bytes(photos: PhotoSet, indices: list[int], short_side: int) -> int:
    sizes = []
    for index in indices[:: len(indices) // _HEADER_SAMPLE_COUNT + 1]:
        with suppress(UnreadableError), photos.open_image(index) as image:
            width, height = compute_resized_size(image.size, short_side)
            sizes.append(3 * width * height)
    return len(indices) * sum(sizes) // max(len(sizes), 1)


def _encode_entry(pixels: NDArray[np.uint8], is_jpeg: bool) -> bytes:
    if not is_jpeg:
        return pixels.tobytes()
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=_JPEG_QUALITY)
    return buffer.getvalue()
