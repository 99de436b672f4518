"""Counts a call's memory on the meta device, where a full-size model costs nothing."""

import weakref

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class _FusedAttention(TorchFunctionMode):
    """The meta device would build the whole matrix of scores, which a card's kernels never hold."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is not torch.nn.functional.scaled_dot_product_attention:
            return function(*args, **kwargs or {})
        query, key, value = [*args, *((kwargs or {}).get(name) for name in ("query", "key", "value")[len(args) :])][:3]
        return query + (key.sum() + value.sum())  # keeps all three in the graph


class _LiveBytes(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.live = self.peak = 0
        self._known = weakref.WeakSet()

    def _release(self, size):
        self.live -= size

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self._known.update(_storages((args, kwargs)))  # a view of a weight is not new
        for storage in _storages(result):
            if storage not in self._known:
                self._known.add(storage)
                self.live += storage.nbytes()
                weakref.finalize(storage, self._release, storage.nbytes())
        self.peak = max(self.peak, self.live)
        return result


def _storages(values):
    return [each.untyped_storage() for each in tree_leaves(values) if torch.is_tensor(each) and each.is_meta]


def peak_bytes(call):
    """The most that the tensors which `call` makes on the meta device hold at once."""
    with _FusedAttention(), _LiveBytes() as counter:
        call()
    return counter.peak


def weight_bytes(pipe):
    models = [part for part in pipe.components.values() if isinstance(part, torch.nn.Module)]
    return sum(parameter.nbytes for model in models for parameter in model.parameters())
