"""How a model is loaded. These are also the commands' flags, so nothing here imports torch."""

from typing import Literal

Precision = Literal["auto", "fp32", "fp16", "bf16"]
MethodChoice = Literal["auto", "adapter", "repaint"]
