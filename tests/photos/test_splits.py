from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tiffin.photos.photo_set import PhotoSet, as_names
from tiffin.photos.splits import split_photos

FINGERPRINTS = np.random.default_rng(0).integers(0, 256, (400, 126), np.uint8)


def make_photo_set(labels, splits=None, groups=None):
    return PhotoSet(
        Path("/"),
        "test",
        as_names([f"{index}.jpg" for index in range(len(labels))]),
        np.array(labels, np.int32),
        splits=None if splits is None else np.array(splits),
        groups=None if groups is None else np.array(groups, np.int32),
    )


def test_sampled_split_is_stratified_and_seeded():
    photos = make_photo_set(np.repeat([0, 1, 2, 3], [200, 40, 2, 1]))
    first, repeated, other = (split_photos(photos, FINGERPRINTS[:243], seed=seed) for seed in (1, 1, 2))
    assert np.bincount(photos.labels[first.test]).tolist() == [50, 10, 1]
    assert np.bincount(photos.labels[first.train]).tolist() == [128, 26, 1, 1]
    assert first.test.tolist() == repeated.test.tolist() != other.test.tolist()


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 200), st.integers(0, 40)), min_size=1, max_size=80),
    st.sets(st.integers(0, 200), max_size=40),
    st.booleans(),
)
def test_no_duplicate_or_group_spans_sampled_splits(records, seen, grouped):
    labels, originals, people = np.array(records).T
    photos = make_photo_set(labels, groups=people if grouped else None)
    split = split_photos(photos, FINGERPRINTS[originals], trained_on=FINGERPRINTS[sorted(seen)])
    index_arrays = split.train, split.val, split.test
    assert sorted(np.concatenate(index_arrays)) == list(range(len(records)))
    for column in (originals, people) if grouped else (originals,):
        assert sum(len(set(column[indices])) for indices in index_arrays) == len(set(column))
    assert not seen & set(originals[split.test])
    assert len(split.train)


def test_smaller_of_two_groups_is_held_out():
    split = split_photos(make_photo_set([0, 1] * 20, groups=[0] * 22 + [1] * 18), FINGERPRINTS[:40])
    assert (split.test.tolist(), len(split.train)) == (list(range(22, 40)), 22)


def test_published_split_drops_duplicates_and_trained_on_photos():
    photos = make_photo_set([0] * 8, ["train"] * 3 + ["val"] * 3 + ["test"] * 2)
    fingerprints = FINGERPRINTS[[0, 1, 6, 3, 1, 6, 6, 7]]
    split = split_photos(photos, fingerprints, trained_on=FINGERPRINTS[[7]])
    assert [indices.tolist() for indices in (split.train, split.val, split.test)] == [[0, 1, 4], [3], [6]]
    assert (split.is_sampled, split.excluded_duplicate_count, split.excluded_seen_count) == (False, 2, 1)
    with_duplicates = split_photos(photos, fingerprints, keep_duplicates=True)
    assert [
        indices.tolist() for indices in (with_duplicates.train, with_duplicates.val, with_duplicates.test)
    ] == [[0, 1, 2], [3, 4, 5], [6, 7]]


def test_validation_split_replaces_missing_test_split():
    split = split_photos(make_photo_set([0] * 30, ["train"] * 20 + ["val"] * 10), FINGERPRINTS[:30])
    assert (split.test.tolist(), len(split.val)) == (list(range(20, 30)), 3)


def test_test_split_is_empty_when_all_photos_were_trained_on():
    split = split_photos(make_photo_set([0, 1] * 10), FINGERPRINTS[:20], trained_on=FINGERPRINTS[:20])
    assert (len(split.test), split.excluded_seen_count) == (0, 20)
