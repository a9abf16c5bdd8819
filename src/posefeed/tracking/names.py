"""Giving an animal the same name in every video, by its looks."""

import math
from collections.abc import Mapping

import numpy as np
import scipy

from posefeed.formats.images import ImageRef, read_image
from posefeed.formats.labels import Labels
from posefeed.tracking.appearance import Looks, distances_to, features_of
from posefeed.tracking.arranging import TradedTracks
from posefeed.tracking.recognising import MOST_ANIMALS
from posefeed.tracking.thumbnails import thumbnail, with_thumbnails
from posefeed.tracks import PoseTracks, animal_names

KnownAnimals = Mapping[str, list[float | None]]  # Each one's mean features, with None for one that it never showed.

_LEAST_IMAGES, _MOST_IMAGES = 10, 200
_LEAST_RIGHT = 0.9


def looks_of(tracks: PoseTracks) -> Looks:
    """Return the looks of each of the `tracks` over the whole video."""
    looks = Looks(count := len(tracks.individuals))
    for block in with_thumbnails(tracks).blocks():
        looks.add_block(block, np.tile(np.arange(count), (len(block), 1)))
    return looks


def known_from(looks: Looks, names: list[str]) -> dict[str, list[float | None]]:
    """Return the animals with these `names`, as far as the groups of `looks` have seen them."""
    means = ([None if np.isnan(value) else round(float(value), 2) for value in each] for each in looks.means)
    return {name: own for name, own, count in zip(names, means, looks.counts, strict=True) if count}


def known_from_labels(labels: Labels) -> dict[str, list[float | None]]:
    """Return the animals that the `labels` name, or none if their looks do not bear out the names.

    Many projects call whichever animal was labelled first `individual1`. So the names are learnt from the first half
    of the frames and tried on the second, and the other way round.
    """
    labels = labels.take(row for row, each in enumerate(labels.instances) if not each.by_model)
    names = list(dict.fromkeys(labels.individuals))
    rows_of: dict[ImageRef, list[int]] = {}
    for row, instance in enumerate(labels.instances):
        rows_of.setdefault(instance.image, []).append(row)
    if not 2 <= len(names) <= MOST_ANIMALS or len(rows_of) < _LEAST_IMAGES:
        return {}
    images = list(rows_of)[:: math.ceil(len(rows_of) / _MOST_IMAGES)]
    features, animals = [], []
    for image in images:
        pixels, poses = read_image(image), labels.keypoints[rows_of[image]]
        features.append(features_of(poses, np.array([thumbnail(pixels, pose) for pose in poses])))
        animals.append(np.array([names.index(labels.instances[row].individual) for row in rows_of[image]]))

    def learnt_from(part: slice) -> Looks:
        looks = Looks(len(names))
        looks.add(np.concatenate(features[part]), np.concatenate(animals[part]))
        return looks

    halves, are_right = (slice(len(images) // 2), slice(len(images) // 2, None)), []
    for learnt, tried in (halves, halves[::-1]):
        looks = learnt_from(learnt)
        for own, truth in zip(features[tried], animals[tried], strict=True):
            groups, rows = scipy.optimize.linear_sum_assignment(distances_to(looks, own))
            are_right += list(truth[rows] == groups)
    return known_from(learnt_from(slice(None)), names) if np.mean(are_right) >= _LEAST_RIGHT else {}


def named_after(tracks: PoseTracks, known: KnownAnimals) -> TradedTracks | None:
    """Return the `tracks`, each with the name of the `known` animal that it resembles most, and in their order.

    Any further tracks come last, and are numbered. If no animal was seen, this returns None.
    """
    looks, names = looks_of(tracks), list(known)
    features = np.array(list(known.values()), float)
    if not looks.counts.any() or features.shape[1] != looks.means.shape[1]:
        return None
    distances = distances_to(looks, features)
    distances[looks.counts == 0] = 2 * distances.max() + 1
    animals, places = scipy.optimize.linear_sum_assignment(distances.T)
    others = [place for place in range(len(tracks.individuals)) if place not in places]
    unused = [name for name in animal_names(len(names) + len(others)) if name not in known]
    new_names = [names[animal] for animal in animals] + unused[: len(others)]
    return TradedTracks(tracks, np.zeros(1, int), np.array([[*places, *others]]), new_names)
