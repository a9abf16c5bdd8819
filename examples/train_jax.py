"""Train a small keypoint model in JAX on the demo data, with each batch split over two devices.

    python examples/train_jax.py [key=value ...]

The keys are those of train.py. Without two accelerators, the CPU stands in for both devices.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.example_libraries.optimizers import adam
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from posefeed import Loaders
from posefeed.jax import LoaderIterator

EPOCHS = 20
STRIDE = 4
LAYERS = [(16, 2, 1), (32, 2, 1), (32, 1, 2), (32, 1, 4), (32, 1, 1)]  # channels, stride, dilation

Weights = list[jax.Array]
Batch = dict[str, jax.Array]


def initial_weights(keypoints: int) -> Weights:
    widths = [3, *(channels for channels, _, _ in LAYERS), keypoints]
    keys, draw = jax.random.split(jax.random.key(0), len(widths) - 1), jax.nn.initializers.he_normal()
    return [draw(key, (3, 3, a, b)) for key, a, b in zip(keys, widths[:-1], widths[1:], strict=True)]


def squared_distances_and_logits(weights: Weights, batch: Batch) -> tuple[jax.Array, jax.Array]:
    """Both (B, cells, K): how far each heatmap cell is from the label, and the model's log-probability of it."""

    def convolve(maps: jax.Array, kernel: jax.Array, stride: int = 1, dilation: int = 1) -> jax.Array:
        layout = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(maps, kernel, [stride] * 2, "SAME", None, [dilation] * 2, layout)

    maps = batch["frames"].transpose(0, 2, 3, 1)
    for kernel, (_, stride, dilation) in zip(weights, LAYERS, strict=False):
        maps = jax.nn.relu(convolve(maps, kernel, stride, dilation))
    logits = convolve(maps, weights[-1])
    cells = (jnp.indices(logits.shape[1:3])[::-1].reshape(2, -1).T + 0.5) * STRIDE - 0.5
    squared = jnp.square(cells[:, None] - batch["keypoints"][:, None]).sum(axis=-1)
    return squared, jax.nn.log_softmax(logits.reshape(squared.shape), axis=1)


def loss(weights: Weights, batch: Batch) -> jax.Array:
    squared, logits = squared_distances_and_logits(weights, batch)
    targets = jnp.nan_to_num(jax.nn.softmax(-squared / STRIDE**2, axis=1))  # An unlabelled point adds nothing.
    return -(targets * logits).sum(axis=1).mean()


@jax.jit
def errors(weights: Weights, batch: Batch) -> jax.Array:
    squared, logits = squared_distances_and_logits(weights, batch)
    at_peak = jnp.take_along_axis(squared, logits.argmax(axis=1, keepdims=True), axis=1)[:, 0]
    return jnp.where(batch["valid"][:, None], jnp.sqrt(at_peak), jnp.nan)


def main() -> None:
    jax.config.update("jax_num_cpu_devices", 2)
    devices = jax.devices() if jax.device_count() > 1 else jax.devices("cpu")
    sharding = NamedSharding(Mesh(np.array(devices[:2]), ("batch",)), PartitionSpec("batch"))
    data = Loaders(["image_side=96", "augment.rotation=180", "loader.batch_size=8", *sys.argv[1:]])
    train, val = (LoaderIterator(data.labelled(split), sharding=sharding) for split in ("train", "val"))

    start, update, weights_of = adam(3e-3)
    state = start(initial_weights(len(data.keypoint_names)))
    step = jax.jit(lambda number, state, batch: update(number, jax.grad(loss)(weights_of(state), batch), state))
    for epoch in range(EPOCHS):
        for number, batch in enumerate(train, epoch * len(train)):
            state = jax.block_until_ready(step(number, state, batch))
        error = np.nanmean([errors(weights_of(state), batch) for batch in val])
        print(f"Epoch {epoch + 1}: validation error {error:.1f} model pixels, on {len(sharding.device_set)} devices")


if __name__ == "__main__":
    main()
