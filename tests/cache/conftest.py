import warnings

import pytest

from posefeed.cache import CacheWarning


@pytest.fixture(autouse=True)
def no_unexpected_cache_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error", CacheWarning)
        yield


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"
