"""JAX iterators over DALI pipelines and over posefeed's own loaders. See docs/jax.md."""

from importlib.util import find_spec

from posefeed.core.extras import install_command
from posefeed.errors import UnavailableError

if find_spec("jax") is None:
    raise UnavailableError(f"posefeed.jax needs JAX. {install_command('jax')}")

from nvidia.dali.plugin.base_iterator import LastBatchPolicy
from nvidia.dali.plugin.jax import fn

from posefeed.jax.decorators import data_iterator, peekable_data_iterator
from posefeed.jax.iterators import DALIGenericIterator, DALIGenericPeekableIterator
from posefeed.jax.loaders import LoaderIterator

__all__ = [
    "DALIGenericIterator",
    "DALIGenericPeekableIterator",
    "LastBatchPolicy",
    "LoaderIterator",
    "data_iterator",
    "fn",
    "peekable_data_iterator",
]
