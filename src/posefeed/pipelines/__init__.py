"""From decoded frames to normalised batches: the DALI graph, its portable twin, and the video loaders."""
