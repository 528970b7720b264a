"""Stand-ins on the CPU for CUDA graphs and for the rules of a GPU's queue. They cannot see inside CUDA's kernels."""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch
from weakref import WeakSet

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
READS = {"item", "tolist", "numpy", "cpu", "nonzero", "unique", "bincount", "__bool__", "__int__", "__float__"}
FACTORIES = {"tensor", "arange", "linspace", "full", "zeros", "ones", "empty", "eye", "randn", "randint"}


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _address(tensor):
    return tensor.untyped_storage().data_ptr()


def _is_illegal(operation, arguments):
    """Whether it reads a value on the host, copies from there, or talks to other ranks."""
    if operation.overloadpacket in (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_):
        return any(index.dtype == torch.bool for index in _tensors(arguments[1]))
    if operation.overloadpacket in (aten.lift_fresh, aten._linalg_check_errors) or operation.namespace == "c10d":
        return True
    return bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags))


class Graph(TorchDispatchMode):
    """Records ATen's calls, and replays them on the same memory with the same Python numbers."""

    replays = 0

    def __init__(self):
        super().__init__()
        self.calls, self.made, self.touched, self.overwritten = [], {}, set(), []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert not _is_illegal(operation, args), f"{operation} cannot be captured"
        kwargs, schema = kwargs or {}, operation._schema.arguments
        if torch.Tag.inplace_view in operation.tags:
            return operation(*args, **kwargs)
        named = dict(zip((argument.name for argument in schema), args, strict=False)) | kwargs
        written = _tensors([named.get(a.name) for a in schema if a.alias_info and a.alias_info.is_write])
        self.overwritten += [(aten.alias(t), t.clone()) for t in written if _address(t) not in self.made]
        result = operation(*args, **kwargs)
        inputs = set(map(_address, _tensors(named)))
        new = {n: aten.alias(t) for n, t in enumerate(_tensors(result)) if _address(t) not in inputs}
        self.touched |= inputs
        self.made |= {_address(tensor): tensor for tensor in new.values()}
        if new or written:
            self.calls.append((operation, *tree_map_only(Tensor, aten.alias, (args, kwargs)), new))
        return result

    def spoil(self):
        for tensor in self.made.values():
            if tensor.is_floating_point():  # recording a backward pass runs it, with the forward pass's indices
                tensor.untyped_storage().fill_(255)  # NaN

    def pool(self):
        return self.handle

    def replay(self):
        Graph.replays += 1
        for other in self.handle:  # one pool's graphs work in the same memory, but for what one hands the other
            if not other.made.keys() & self.touched - {0}:
                other.spoil()
        unseen_by_autograd = torch._C._AutoDispatchBelowADInplaceOrView
        with torch._C.DisableTorchFunction(), torch.autocast("cpu", enabled=False), unseen_by_autograd():
            for operation, args, kwargs, new in self.calls:
                results = _tensors(operation(*args, **kwargs))
                for number, tensor in new.items():
                    tensor.copy_(results[number])


class Waits(TorchFunctionMode):
    """Lists the calls that would wait for a GPU. Tensors are on it unless they were made on the host, or sent there."""

    def __init__(self, forbidden=False):
        super().__init__()
        self.found, self.forbidden = [], forbidden

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        inputs, places = _tensors((args, kwargs)), [*args, kwargs.get("device")]
        on_host = all(hasattr(tensor, "on_host") for tensor in inputs) and bool(inputs or name in FACTORIES)
        # The code under test says "cpu" for the host, and has a `torch.device` for its own device.
        to_device = any(isinstance(place, torch.device) for place in places)
        to_host = name == "cpu" or (name == "to" and any(isinstance(p, str) and p == "cpu" for p in places))
        copies = (to_device and on_host and name in ("to", "tensor")) or (to_host and not on_host)
        if (copies and not kwargs.get("non_blocking")) or (name in READS and not on_host):
            self.found.append(name)
        stays_on_host = to_host or (on_host and not to_device)
        assert not (self.forbidden and (self.found or copies or stays_on_host)), f"{name} cannot be captured"
        result = function(*args, **kwargs)
        if copies and result is args[0]:
            result = result.clone()
        for tensor in _tensors(result) if stays_on_host else ():
            tensor.on_host = True
        return result


@contextmanager
def _capturing(graph, pool=None, capture_error_mode="global"):
    graph.handle = WeakSet() if pool is None else pool
    graph.handle.add(graph)
    random_state = torch.get_rng_state()
    with Waits(forbidden=True), graph:
        yield
    # A real capture runs nothing.
    torch.set_rng_state(random_state)
    for tensor, before in reversed(graph.overwritten):
        tensor.data.copy_(before)
    graph.spoil()


def _from_numpy(array, usual=torch.from_numpy):
    tensor = usual(array)
    tensor.on_host = True
    return tensor


@contextmanager
def mock_cuda():
    """In the block, the CPU's tensors take a GPU's branches, and `torch.cuda.graph` records them."""
    stream = SimpleNamespace(record_event=lambda: SimpleNamespace(synchronize=lambda: None))
    stand_ins = {
        "Tensor.is_cuda": True,
        "from_numpy": _from_numpy,
        "cuda.CUDAGraph": Graph,
        "cuda.graph": _capturing,
        "cuda.graph_pool_handle": WeakSet,
        "cuda.current_stream": lambda device: stream,
        "cuda.get_device_properties": lambda device: SimpleNamespace(total_memory=2**40, major=9, minor=0),
        "cuda.max_memory_allocated": lambda device: 0,
    }
    Graph.replays = 0
    with ExitStack() as patches:
        for name, stand_in in stand_ins.items():
            patches.enter_context(patch(f"torch.{name}", stand_in))
        yield
