"""A stand-in for two NVIDIA GPUs, which computes on the CPU and raises where a GPU would.

Its tensors carry torch's CUDA dispatch keys, so CUDA's own autocast chooses each operation's precision. It cannot show
DALI, KvikIO, cuDNN, CUDA graphs, NCCL, races between streams, memory, speed, or mixed devices in a backward pass.

`install` changes the whole process for good, through private functions of torch, so `StrictGpu` keeps it in a child.
"""

import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
import torch._dynamo  # It lists torch's functions when it is imported, and must find the real ones.
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

GPUS = 2
MAY_MIX_DEVICES = {"copy_", "_has_compatible_shallow_copy_type"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}  # Their indices may be on the host.
ONLY_FOR_FLOATS = {"mm", "bmm", "addmm", "convolution", "grid_sampler_2d", "upsample_bilinear2d"}

used_gpus = set()
convolutions = set()  # The shapes of inputs and weights, for each pair of which cuDNN would time its algorithms.


class ThreadState(threading.local):
    """CUDA keeps the current GPU and stream for each thread, and a new thread begins on GPU 0."""

    gpu, stream, is_in_backward = 0, None, False


thread = ThreadState()


class StrictGpu:
    """A child process in which torch finds GPUs of this compute `capability`, of which only one `gpu` may be used."""

    def __init__(self, gpu, capability):
        self.gpu, self.device = gpu, f"cuda:{gpu}"
        self._child = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), install, (capability,))

    def __call__(self, function, *arguments, **options):
        """Call `function` there, in this working folder, and return its result."""
        call = self._child.submit(_call, os.getcwd(), function, arguments, options)  # noqa: PTH109
        result, used = call.result()
        assert used == {self.gpu}, f"The GPUs {sorted(used)} were used, and not only GPU {self.gpu}."
        return result

    def close(self):
        self._child.shutdown()


def _call(folder, function, arguments, options):
    os.chdir(folder)
    used_gpus.clear()
    convolutions.clear()
    thread.gpu = 0
    return function(*arguments, **options), used_gpus


class GpuTensor(torch.Tensor):
    """Says that it is on `device`, and keeps its values in the tensor `host`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host, device):
        used_gpus.add(device.index)
        with torch.inference_mode(host.is_inference()):
            layout = host.shape, host.stride(), host.storage_offset()
            tensor = cls._make_wrapper_subclass(cls, *layout, dtype=host.dtype, device=device)
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return dispatch(operation, args, kwargs or {})

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert {self.device} device type tensor to numpy. Use Tensor.cpu() first.")
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.detach().cpu().tolist()

    def record_stream(self, stream):
        assert stream.device == self.device

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def __format__(self, spec):
        return format(self.host, spec)

    def __repr__(self):
        return f"GpuTensor({self.host}, {self.device})"


class EveryOperation(TorchDispatchMode):
    """Also catches the operations that make a tensor on a GPU out of none."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return dispatch(operation, args, kwargs or {})


def dispatch(operation, args, kwargs):
    """Check an `operation` by a GPU's rules, run it on the host, and put its results on their device."""
    values = tree_leaves((args, kwargs))
    devices = [each.device if isinstance(each, GpuTensor) else each for each in values]
    gpus = [each for each in devices if isinstance(each, torch.device) and each.type == "cuda"]
    if not gpus:
        return operation(*args, **kwargs)
    if thread.is_in_backward:
        return _on_host(operation, args, kwargs)
    if torch._C._dispatch_has_kernel_for_dispatch_key(operation.name(), "CompositeImplicitAutograd"):
        with EveryOperation():  # In inference mode, it arrives before it has been taken apart.
            return operation.decompose(*args, **kwargs)

    _check(operation.overloadpacket.__name__, args, values)
    result, target = _on_host(operation, args, kwargs), kwargs.get("device") or gpus[0]
    if target.type == "cpu":
        if kwargs.get("non_blocking"):
            current_stream(gpus[0]).begin_copy(result)
        return result
    tensors = (each for each in values if isinstance(each, torch.Tensor) and operation._schema.is_mutable)
    changed, device = {id(_host_of(each)): each for each in tensors}, torch.device("cuda", _number_of(target))

    def on_gpu(value):
        if not isinstance(value, torch.Tensor):
            return value
        return changed[id(value)] if id(value) in changed else GpuTensor(value, device)

    return tree_map(on_gpu, result)


def _check(name, args, values):
    compared = tree_leaves([args[0], *args[2:]]) if name in INDEXING else values
    devices = {each.device for each in compared if isinstance(each, torch.Tensor) and (each.is_cuda or each.ndim)}
    if (len(devices) > 1 and name not in MAY_MIX_DEVICES) or (name in INDEXING and args[0].is_cpu):
        raise RuntimeError(f"Expected all tensors to be on the same device, but {name} got {devices}.")
    if name in ONLY_FOR_FLOATS and not args[0].is_floating_point():
        raise RuntimeError(f"{name} is not implemented on CUDA for {args[0].dtype}.")
    if name == "convolution":
        convolutions.add((args[0].shape, args[1].shape))
    if name.startswith("_fused_"):  # An optimiser's step, on lists of weights, gradients and moments.
        for tensors in zip(*filter(None, args[:4]), strict=True):
            if len({_layout(each) for each in tensors}) > 1:
                raise RuntimeError(f"{name} needs weights, gradients and moments with the same layout.")


def _layout(tensor):
    return tuple(stride for stride, length in zip(tensor.stride(), tensor.shape, strict=True) if length > 1)


def _host_of(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return value.host if isinstance(value, GpuTensor) else value


def _on_host(operation, args, kwargs):
    return operation(*tree_map(_host_of, args), **tree_map(_host_of, kwargs))


def backward_on_host(loss, real_backward=torch.Tensor.backward, **options):
    """Autograd would ask the driver for streams, so the gradients are found on the host, and then moved."""
    earlier = {weights: weights.grad for weights in _weights_of(loss)}
    for weights in earlier:
        weights.grad = None
    thread.is_in_backward = True
    try:
        real_backward(loss, **options)
    finally:
        thread.is_in_backward = False
    for weights, before in earlier.items():
        if weights.grad is not None:
            weights.grad = GpuTensor(weights.grad if before is None else before.host + weights.grad, weights.device)


def _weights_of(loss):
    waiting, nodes = [loss.grad_fn], {None}
    while waiting:
        if (node := waiting.pop()) not in nodes:
            nodes.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return [node.variable for node in nodes if isinstance(getattr(node, "variable", None), GpuTensor)]


class Stream:
    """Work on it is done at once, except for copies to the host, which hold rubbish until somebody waits for them."""

    def __init__(self, device=None, **_):
        self.device, self._copies = torch.device("cuda", _number_of(device)), []

    def begin_copy(self, target):
        self._copies.append((target, target.clone()))
        target.fill_(torch.nan if target.is_floating_point() else 77)

    def synchronize(self):
        with torch.inference_mode():
            while self._copies:
                target, values = self._copies.pop(0)
                target.copy_(values)

    def record_event(self):
        return SimpleNamespace(synchronize=self.synchronize)

    def wait_stream(self, other):
        """The other stream's work is already done."""


def _number_of(device):
    number = device if device is None or isinstance(device, int) else torch.device(device).index
    return thread.gpu if number is None else number


DEFAULT_STREAMS = [Stream(number) for number in range(GPUS)]


def current_stream(device=None):
    return thread.stream or DEFAULT_STREAMS[_number_of(device)]


def set_device(device):
    thread.gpu = _number_of(device)


@contextmanager
def on_stream(stream):
    before, thread.stream, thread.gpu = (thread.stream, thread.gpu), stream, stream.device.index
    try:
        yield
    finally:
        thread.stream, thread.gpu = before
        used_gpus.add(thread.gpu)  # Selecting it again opens a context there, which takes hundreds of megabytes.


def pin_memory(tensor):
    if not tensor.is_cpu:
        raise RuntimeError("Only tensors on the CPU can be pinned.")
    return tensor.clone()


def install(capability):
    """Make torch find the GPUs. With a compute `capability` below (8, 0), they have no bfloat16."""
    _setup_privateuseone_for_python_backend("strict")  # As torch's accelerator, it keeps autograd away from the driver.
    torch._C._ensureCUDADeviceGuardSet()
    torch.__future__.set_swap_module_params_on_conversion(True)
    answers = {
        **dict.fromkeys(("_lazy_init", "empty_cache", "synchronize", "manual_seed_all", "set_rng_state")),
        "set_rng_state_all": None,
        "get_rng_state_all": [],
        "get_rng_state": torch.get_rng_state(),
        "is_available": True,
        "device_count": GPUS,
        "get_device_name": "Strict stand-in",
        "get_device_capability": capability,
        "is_bf16_supported": capability >= (8, 0),
        "is_current_stream_capturing": False,
        "device": nullcontext(),
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch.cuda.current_device, torch.cuda.set_device = lambda: thread.gpu, set_device
    torch.cuda.Stream, torch.cuda.current_stream, torch.cuda.stream = Stream, current_stream, on_stream
    torch.Tensor.pin_memory, torch.Tensor.backward = pin_memory, backward_on_host
    torch._C._cuda_clearCublasWorkspaces, torch.backends.cudnn.enabled = lambda: None, False

    def run_thread(self, real_run=threading.Thread._bootstrap_inner):
        _watch_this_thread()
        real_run(self)

    threading.Thread._bootstrap_inner = run_thread
    _watch_this_thread()


def _watch_this_thread():
    torch._C._set_only_lift_cpu_tensors(True)  # Otherwise torch.tensor(..., device="cuda") would escape the mode.
    torch.autograd.set_multithreading_enabled(False)
    EveryOperation().__enter__()
