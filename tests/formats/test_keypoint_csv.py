import numpy as np

from posefeed.formats.track_tables import rows_text


def test_rows_have_four_decimals_and_keep_their_names():
    values = np.array([[[1.23456, np.nan, -0.0]], [[1e6, 0.00005, np.nan]], [[-2.5, 0, 1]]])
    assert rows_text([7, "banana, nan.png", "=a"], values) == (
        '7,1.2346,,-0.0000\n"banana, nan.png",1000000.0000,0.0001,\n\'=a,-2.5000,0.0000,1.0000\n'
    )


def test_numbers_of_any_size_are_rounded_as_python_rounds_them():
    random = np.random.default_rng(0)
    anywhere = random.choice([-1, 1], 5000) * 10 ** random.uniform(-6, 10.9, 5000)
    halfway, round_ones = (np.arange(5000) + 0.5) / 10**4, 10.0 ** np.arange(11)
    values = np.concatenate([anywhere, halfway, round_ones, round_ones - 0.00004])
    assert rows_text([0], values[None, None]).strip().split(",")[1:] == [f"{value:.4f}" for value in values]


def test_infinity_is_an_empty_cell():
    assert rows_text([0, 1], np.array([[[np.inf, -np.inf]], [[np.nan, 1e300]]])) == "0,,\n1,,\n"
