_target_: examples.npz_cache.NpzCache
dir: outputs/npz_cache
