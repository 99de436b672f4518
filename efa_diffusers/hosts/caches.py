"""diffusers' caching hooks, which reuse one step's activations in the next and so count on an unchanging batch."""

from collections.abc import Iterator
from contextlib import contextmanager

from .._shared.errors import UserError
from .base import Host


def _caching_hooks(host: Host) -> set[str]:
    registries = (getattr(module, "_diffusers_hook", None) for module in host.plain_denoiser.modules())
    hooks = (hook for registry in registries if registry for hook in registry.hooks.values())
    return {type(hook).__name__ for hook in hooks if hook._is_stateful}


def check_caches(host: Host) -> None:
    if not getattr(host.plain_denoiser, "is_cache_enabled", False) and (hooks := _caching_hooks(host)):
        raise UserError(
            f"Repainting must switch the denoiser's cache off for a while, which it cannot do for {min(hooks)}. "
            f"Turn the cache on with pipe.{host.denoiser_name}.enable_cache(config) if it has that, or remove it."
        )


@contextmanager
def uncached(host: Host) -> Iterator[None]:
    denoiser = host.plain_denoiser
    if (config := getattr(denoiser, "_cache_config", None)) is None:
        yield
        return
    denoiser.disable_cache()
    try:
        yield
    finally:
        denoiser.enable_cache(config)
