"""Telling the user once that the cache had to work around something."""

import logging
import warnings

log = logging.getLogger("posefeed.cache")


class CacheWarning(UserWarning):
    """Something was rebuilt or could not be cached. The sample is right all the same."""


class WarnOnce:
    """Warns about the first trouble of each kind, and logs the rest."""

    def __init__(self) -> None:
        self._kinds: dict[str, object] = {}

    def warn(self, kind: str, message: str) -> None:
        """Give `message` as a `CacheWarning` if it is the first of its `kind`, and otherwise log it at debug level."""
        claim = object()
        if self._kinds.setdefault(kind, claim) is claim:  # Atomic, so one of several threads wins.
            warnings.warn(message, CacheWarning, stacklevel=2)
        else:
            log.debug(message)
