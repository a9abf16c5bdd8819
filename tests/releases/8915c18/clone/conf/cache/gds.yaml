# On disk; read straight into GPU memory where there is a GPU.
_target_: posefeed.data.caches.GdsCache
dir: null # null is posefeed/frames in the user's cache directory
max_gb: null # beyond this, the least recently used entries go
reader: auto # auto, kvikio or host
