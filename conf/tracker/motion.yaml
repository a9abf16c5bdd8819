# Follows each pose by its motion and its shape, joins the pieces, and mends swaps by the animals' looks.
_target_: posefeed.tracking.tracker.Tracker
max_gap: 30 # without animals=N, a visit ends after this many rows without a pose, ...
min_length: 5 # ... and one with fewer poses is taken for a false one
swaps: 10 # the likeliest swaps that are listed in diagnostics/
