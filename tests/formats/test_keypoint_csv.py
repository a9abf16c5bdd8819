import numpy as np

from posefeed.formats.track_tables import rows_text


def test_rows_have_four_decimals_and_keep_their_names():
    values = np.array([[[1.23456, np.nan, -0.0]], [[1e6, 0.00005, np.nan]], [[-2.5, 0, 1]]])
    assert rows_text([7, "banana, nan.png", "=a"], values) == (
        '7,1.2346,,-0.0000\n"banana, nan.png",1000000.0000,0.0001,\n\'=a,-2.5000,0.0000,1.0000\n'
    )
