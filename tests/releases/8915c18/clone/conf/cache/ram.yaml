# In memory, for one run.
_target_: posefeed.data.caches.RamCache
