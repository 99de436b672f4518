"""Lets a stock attention processor do its own work, while EFA reads its queries and keys and amends its result."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

# A norm runs after its projection, so its result is the one that stays.
_NOTED = {"to_q": "query", "norm_q": "query", "to_k": "key", "norm_k": "key", "to_v": "value"}


class Tap:
    """Stands for an attention layer in one call of its processor."""

    def __init__(self, attn: Any, amend: Callable[[Tensor, dict[str, Tensor]], Tensor]) -> None:
        """`amend` gets the heads' output before its projection, and the "query", "key" and "value" behind it."""
        self._attn, self._amend = attn, amend
        self._seen: dict[str, Tensor] = {}

    def __getattr__(self, name: str) -> Any:
        part = getattr(self._attn, name)
        if name == "to_out":
            return lambda output: part[0](self._amend(output, self._seen)), part[1]
        if part is None or (name not in _NOTED and name != "to_kv"):
            return part

        def noting(tensor: Tensor) -> Tensor:
            result = part(tensor)
            if name == "to_kv":
                self._seen["key"], self._seen["value"] = result.chunk(2, -1)
            else:
                self._seen[_NOTED[name]] = result
            return result

        return noting
