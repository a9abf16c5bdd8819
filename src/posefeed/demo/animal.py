"""A four-legged animal that walks and turns. World units are about centimetres, with z up."""

import numpy as np

KEYPOINTS = [
    "nose",
    "left_ear",
    "right_ear",
    "neck",
    "hips",
    "tail_tip",
    "left_front_paw",
    "right_front_paw",
    "left_hind_paw",
    "right_hind_paw",
]
SKELETON = [
    ("nose", "neck"),
    ("left_ear", "neck"),
    ("right_ear", "neck"),
    ("neck", "hips"),
    ("hips", "tail_tip"),
    ("left_front_paw", "neck"),
    ("right_front_paw", "neck"),
    ("left_hind_paw", "hips"),
    ("right_hind_paw", "hips"),
]

_ARENA = 6.0  # It turns back beyond this distance from the centre.
_STEP_LENGTH = 3.5


def walk(frames: int, random: np.random.Generator, arena: int = 1) -> np.ndarray:
    """Return the (frames, keypoints, 3) world points of a smooth random walk.

    Args:
        frames: The length of the walk.
        random: Draws the starting place and the path.
        arena: Multiplies the distance from the centre at which the animal turns back.
    """
    time = np.arange(frames)

    def wander(period: float) -> np.ndarray:
        periods, phases = period * random.uniform(0.6, 1.6, (3, 1)), random.uniform(0, 2 * np.pi, (3, 1))
        return np.sin(2 * np.pi * time / periods + phases).mean(axis=0)

    speeds, turn_rates, glances, wags = 0.16 + 0.1 * wander(90), 0.1 * wander(110), 0.8 * wander(45), wander(25)
    place, heading, turn, phase = arena * random.uniform(-3, 3, 2), random.uniform(0, 2 * np.pi), 0.0, 0.0
    poses = []
    for speed, turn_rate, glance, wag in zip(speeds, turn_rates, glances, wags, strict=True):
        homeward = (np.arctan2(-place[1], -place[0]) - heading + np.pi) % (2 * np.pi) - np.pi
        turn += 0.2 * (turn_rate + 0.05 * homeward * (np.linalg.norm(place) / (arena * _ARENA)) ** 4 - turn)
        heading += turn
        place = place + speed * np.array([np.cos(heading), np.sin(heading)])
        phase += 2 * np.pi * speed / _STEP_LENGTH
        poses.append(_turned(_pose(phase, glance + 3 * turn, wag - 4 * turn), heading) + np.append(place, 0))
    return np.array(poses)


def _pose(phase: float, glance: float, wag: float) -> np.ndarray:
    """Return the keypoints of an animal at the origin that faces along x, with its left along y."""
    neck, hips = np.array([2.0, 0, 1.9]), np.array([-2.0, 0, 1.8])
    head = neck + _turned(np.array([[3.1, 0, -0.3], [0.9, 1.1, 0.9], [0.9, -1.1, 0.9]]), glance)
    tail = hips + _turned(np.array([[-4.2, 0, -0.8]]), wag)
    paws = [  # Diagonal legs swing together.
        [x + 0.9 * np.sin(phase + lag), y, 0.2 + 0.5 * max(np.cos(phase + lag), 0)]
        for x, y, lag in ((2.0, 2.3, 0), (2.0, -2.3, np.pi), (-2.0, 2.5, np.pi), (-2.0, -2.5, 0))
    ]
    return np.vstack([head, neck, hips, tail, paws])


def _turned(points: np.ndarray, radians: float) -> np.ndarray:
    cos, sin = np.cos(radians), np.sin(radians)
    return points @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
