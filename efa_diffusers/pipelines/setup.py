"""What `load_efa` leaves on a pipeline: the axes, an adapter if there is one, and the judge and segmenter."""

import logging
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import torch

from .._shared.errors import UserError
from ..adapters.adapter import EFAAdapter
from ..adapters.store import AdapterNotFoundError, find_adapter, find_by_name
from ..attributes import MAX_AXES, Axis, name_of, names_axes, read_axes
from ..hosts import host_of
from ..perception import Perception, PerceptionSettings, load_perception
from ..steering.processor import install
from .settings import MethodChoice

Source = str | os.PathLike[str] | EFAAdapter | Axis | Sequence[Axis]
log = logging.getLogger(__name__)


@dataclass(eq=False)
class Setup:
    """A pipeline's twins share one, and with it one copy of the judge and the segmenter."""

    axes: tuple[Axis, ...]
    adapter: EFAAdapter | None = None
    perception: Perception | PerceptionSettings = field(default_factory=PerceptionSettings)
    _loaded: dict[torch.device, Perception] = field(default_factory=dict, init=False, repr=False)

    @property
    def method(self) -> Literal["adapter", "repaint"]:
        return "adapter" if self.adapter else "repaint"

    def perception_for(self, pipe: Any) -> Perception:
        """Loaded on first use, and on the device where the pipeline then runs."""
        if isinstance(self.perception, Perception):
            return self.perception
        if (device := pipe._execution_device) not in self._loaded:
            self._loaded.clear()
            self._loaded[device] = load_perception(pipe, self.axes, self.perception, device)
        return self._loaded[device]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loaded": {}}


def make_setup(
    pipe: Any, source: Source, method: MethodChoice, perception: Perception | PerceptionSettings | None, **hub: Any
) -> Setup:
    if method not in get_args(MethodChoice):
        raise UserError(f"method must be {', '.join(get_args(MethodChoice))}, not {method!r}.")
    if not isinstance(perception := perception or PerceptionSettings(), Perception | PerceptionSettings):
        raise UserError(f"perception must be a Perception or a PerceptionSettings, not a {type(perception).__name__}.")
    axes, adapter = _axes_and_adapter(pipe, source, method, hub)
    if adapter is None or method == "repaint":
        return Setup(axes, None, perception)
    host = host_of(pipe)
    with host.lock:
        adapter.check_fit(pipe)
        with install(pipe, adapter):
            pass  # refuses, now rather than at the first call, processors that cannot be wrapped
        if adapter.config.base_fingerprint != host.fingerprint():
            warnings.warn(
                f'The "{adapter.config.name}" adapter was trained on another checkpoint ({adapter.config.base_model}). '
                "It fits, but its validation figures do not apply here: check it with `efa evaluate`.",
                stacklevel=3,
            )
    return Setup(axes, adapter, perception)


def _axes_and_adapter(
    pipe: Any, source: Source, method: MethodChoice, hub: dict[str, Any]
) -> tuple[tuple[Axis, ...], EFAAdapter | None]:
    if isinstance(source, EFAAdapter):
        return source.config.axes, source
    if not isinstance(source, str | os.PathLike):
        axes = (source,) if isinstance(source, Axis) else tuple(source)
        if not (0 < len(axes) <= MAX_AXES and all(isinstance(axis, Axis) for axis in axes)):
            raise UserError(f'load_efa takes a name such as "gender-race", a path, or 1 to {MAX_AXES} Axis objects.')
        name = name_of(axes)
    elif names_axes(source):
        name, axes = read_axes(os.fspath(source))
    else:
        found = find_adapter(pipe, source, **hub)
        return found.config.axes, found
    if method == "repaint":
        return axes, None
    try:
        # A standard name means whatever was trained under it. Axes that are spelt out mean exactly those.
        by_name = isinstance(source, str) and not source.lower().endswith(".toml")
        found = find_adapter(pipe, source, **hub) if by_name else find_by_name(pipe, name, axes=axes, **hub)  # type: ignore[arg-type]
    except AdapterNotFoundError:
        if method == "adapter":
            raise
        log.warning(
            f'EFA: this model has no "{name}" adapter, so its images will be checked and repainted. That needs no '
            "training, and about 1.5 times the denoiser's work."
        )
        return axes, None
    return found.config.axes, found
