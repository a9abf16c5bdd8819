# On disk; always read through host memory.
_target_: posefeed.data.caches.DiskCache
dir: null
max_gb: null
