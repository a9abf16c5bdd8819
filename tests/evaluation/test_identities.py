import os
import pickle
import subprocess

import numpy as np
import pytest

from posefeed.evaluation.identities import identity_scores

ORACLE = """
import pickle, sys
import numpy as np
from trackeval.metrics import CLEAR, Identity
results = []
for frames in pickle.load(sys.stdin.buffer):
    animals, tracks = ([np.array(frame[side], int) for frame in frames] for side in (0, 1))
    data = dict(
        gt_ids=animals, tracker_ids=tracks, num_timesteps=len(frames), num_gt_ids=4, num_tracker_ids=6,
        num_gt_dets=sum(map(len, animals)), num_tracker_dets=sum(map(len, tracks)),
        similarity_scores=[np.reshape(frame[2], (len(frame[0]), len(frame[1]))) for frame in frames],
    )
    quiet = {"PRINT_CONFIG": False}
    results.append((Identity(quiet).eval_sequence(data)["IDF1"], CLEAR(quiet).eval_sequence(data)["IDSW"]))
print(*np.ravel(results))
"""


def test_one_swap_halfway_is_two_switches_and_half_the_identity():
    same, swapped = (["a", "b"], ["1", "2"], np.eye(2)), (["a", "b"], ["2", "1"], np.eye(2))
    assert identity_scores([[same] * 10]) == {"idf1": 1, "identity_switches": 0}
    assert identity_scores([[same] * 5 + [swapped] * 5]) == {"idf1": 0.5, "identity_switches": 2}
    assert identity_scores([[same] * 5, [swapped] * 5]) == {"idf1": 1, "identity_switches": 0}


@pytest.mark.trackeval
def test_the_figures_equal_those_of_trackeval():
    if not os.environ.get("POSEFEED_TRACKEVAL"):
        pytest.skip("POSEFEED_TRACKEVAL does not name a Python that has trackeval")
    random, videos = np.random.default_rng(0), []
    for _ in range(20):
        names = [[random.permutation(most)[: random.integers(most + 1)].tolist() for most in (4, 6)] for _ in range(40)]
        videos.append([(a, t, (random.random((len(a), len(t))) ** 2).tolist()) for a, t in names])
    command = [os.environ["POSEFEED_TRACKEVAL"], "-c", ORACLE]
    theirs = subprocess.run(command, input=pickle.dumps(videos), stdout=subprocess.PIPE, check=True).stdout
    ours = [identity_scores([[(a, t, np.reshape(s, (len(a), len(t)))) for a, t, s in video]]) for video in videos]
    np.testing.assert_allclose(
        [list(each.values()) for each in ours], np.array(theirs.split()[-40:], float).reshape(20, 2)
    )
