from dataclasses import replace

import numpy as np
import pytest

from posefeed.data.flips import flip_pairs_for, mirror_pairs
from posefeed.formats.labels import Labels


def named(*names):
    return Labels.from_arrays(names, [], np.zeros((0, len(names), 2)))


@pytest.mark.parametrize(
    "pair",
    [
        "left_ear right_ear",
        "LeftEar RightEar",
        "leftear rightear",
        "Ear_L Ear_R",
        "earL earR",
        "LEar REar",
        "l-hip r-hip",
        "paw_LF paw_RF",
        "HL_paw HR_paw",
        "paw_fl paw_fr",
        "fl_toes_l fl_toes_r",
        "Left_HL_knee Right_HL_knee",
        "L4_left L4_right",
        "left_paw_L right_paw_R",
        "hl_toel hl_toer",
    ],
)
def test_flip_pairs_are_inferred_from_names(pair):
    unsided = ["nose", "TailTip", "TTI", "Rump", "Lip", "tail_1", "leg", "COLLAR", "rear"]
    assert mirror_pairs(named(*unsided, *pair.split())) == [tuple(pair.split())]


def test_a_side_without_a_partner_is_not_flipped_silently():
    with pytest.raises(ValueError, match=r"no keypoint mirrors paw1LH, paw4RH\. .*dataset\.flip_pairs"):
        flip_pairs_for(named("nose", "paw1LH", "paw4RH"), None, flips=True)


def test_a_lone_letter_is_a_side_only_where_its_partner_exists():
    names = ["lwrist", "rwrist", "FLpaw", "FRpaw", "LHIP", "RHIP", "lip", "tail"]
    assert mirror_pairs(named(*names)) == [("lwrist", "rwrist"), ("FLpaw", "FRpaw"), ("LHIP", "RHIP")]


@pytest.mark.parametrize("names", ["nose ear_l", "fl_toes_l hl_toes_r", "l_toe_l r_toe_l l_toe_r"])
def test_a_side_without_a_partner_means_that_there_is_no_mirror(names):
    assert mirror_pairs(named(*names.split())) is None


def test_names_without_sides_swap_nothing():
    assert mirror_pairs(named("nose", "tail")) == []


def test_the_labels_own_pairs_are_completed_from_the_names():
    labels = replace(named("port", "starboard", "ear_l", "ear_r"), flip_pairs=[("port", "starboard")])
    assert mirror_pairs(labels) == [("port", "starboard"), ("ear_l", "ear_r")]
