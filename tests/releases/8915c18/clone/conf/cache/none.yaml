# Decode and resize on every read.
_target_: posefeed.data.caches.NoCache
