"""What EFA asks of a model family. The answers here suit most transformers, and a family overrides what differs."""

import hashlib
import math
import re
import threading
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar

import diffusers
import torch
from accelerate.utils import align_module_device, recursively_apply
from diffusers.pipelines.stable_diffusion.pipeline_stable_diffusion import retrieve_timesteps
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.utils.hooks import RemovableHandle

from .._shared.errors import UserError
from ..planning.call import Call
from .layers import Layer, blocks_of, layers_in, spread_evenly
from .noise import signal_share
from .text import Text, TextSide, parameters_of

Grid = tuple[int, int]
Box = tuple[int, int, int, int]
Inputs = dict[str, Any]
"""The arguments of one call of the denoiser, by name."""

DEFAULTS_KEY = "_efa_defaults"
"""In a model's `model_index.json`: call keywords that suit it better than its pipeline class's."""
_TASK = re.compile(r"(ControlNet(Union)?)?(PAG)?(Img2Img|Inpaint)?Pipeline$")
_LOCKS: weakref.WeakKeyDictionary[nn.Module, threading.RLock] = weakref.WeakKeyDictionary()


def take_rows(inputs: Any, rows: Sequence[int], batch_size: int) -> Any:
    """These rows of every batched tensor in nested lists and dictionaries."""
    return recursively_apply(lambda x: x[list(rows)] if x.shape[:1] == (batch_size,) else x, inputs)


class Host(TextSide):
    """A view of one pipeline. It keeps no state, so make one where it is needed."""

    family: ClassVar[str]
    pipelines: ClassVar[re.Pattern[str]]
    """The names of the stock classes whose batches this host can read."""
    default_pipeline: ClassVar[str]
    denoiser_class: ClassVar[str]
    denoiser_name: ClassVar[str] = "transformer"
    """The denoiser's name among the pipeline's components."""
    checkpoint_marker: ClassVar[str | None] = None
    """Part of a tensor's name in this family's single files."""
    identifying: ClassVar[str] = r"(to_out\.0|proj_out)\.bias"
    """How the fingerprint's parameters' names end. Quantisation and the usual LoRA must leave them alone."""
    half_precision: ClassVar[torch.dtype] = torch.bfloat16
    guidance_keyword: ClassVar[str] = "guidance_scale"
    unguided_scale: ClassVar[float] = 1
    """Guidance, and with it the negative prompt, acts above this scale."""
    two_pass_guidance: ClassVar[bool] = False
    """Whether the unconditional prompt has a call of the denoiser to itself, after the conditional one."""
    latents_input: ClassVar[str] = "hidden_states"
    text_inputs: ClassVar[Mapping[str, str]] = {"tokens": "encoder_hidden_states"}
    """The denoiser's argument for each part of a `Text`."""
    unbatched: ClassVar[Collection[str]] = ()
    """Arguments of the denoiser whose first dimension is not the batch, whatever its size."""
    needed_encoders: ClassVar[Collection[str]] = ("text_encoder", "text_encoder_2", "tokenizer", "tokenizer_2")
    """Those that a pipeline may not leave out, if it has a place for them."""
    steerable: ClassVar[str] = ""
    """A pattern for the names of the layers that an adapter can steer."""

    @classmethod
    def runs(cls, pipe: Any) -> bool:
        kinds = cls(pipe).plain_denoiser.__class__.__mro__ if hasattr(pipe, cls.denoiser_name) else ()
        return any(kind.__name__ == cls.denoiser_class for kind in kinds)

    @classmethod
    def steers(cls, stock_class: type) -> bool:
        """A subclass that brings no `__call__` of its own counts as its parent."""
        caller = next((base for base in stock_class.__mro__ if "__call__" in vars(base)), stock_class)
        return bool(cls.pipelines.fullmatch(caller.__name__)) and caller.__module__.startswith("diffusers.")

    @classmethod
    def class_for(cls, stock_class: type, parts: Collection[str], model_class: str | None) -> type:
        """`stock_class`, or its counterpart for a model with these components or tensors that names this class."""
        if any(cls.pipelines.fullmatch(base.__name__) for base in stock_class.__mro__):
            return stock_class
        model_class, task = model_class or cls.default_pipeline, _TASK.search(stock_class.__name__)
        name = _TASK.sub("", model_class) + (task[0] if task else "Pipeline")
        if not (cls.pipelines.fullmatch(name) and hasattr(diffusers, name)):
            raise UserError(f"{stock_class.__name__} cannot run this {model_class}, and EFA does not steer a {name}.")
        return getattr(diffusers, name)

    @property
    def denoiser(self) -> Any:
        return getattr(self.pipe, self.denoiser_name)

    @property
    def plain_denoiser(self) -> Any:
        """The module itself, also from inside `torch.compile`'s wrapper."""
        return getattr(self.denoiser, "_orig_mod", self.denoiser)

    @property
    def lock(self) -> threading.RLock:
        """One for all the pipelines that share this denoiser, and with it their tokenizers."""
        return _LOCKS.setdefault(self.plain_denoiser, threading.RLock())

    @property
    def default_size(self) -> int:
        """The side of the image that the stock class makes when it is given no size."""
        cells = getattr(self.pipe, "default_sample_size", None) or self.denoiser.config.sample_size
        return cells * self.pipe.vae_scale_factor

    def defaults(self) -> dict[str, Any]:
        """The model's own height, width, steps and guidance, as keywords of a call."""
        known = parameters_of(getattr(self.pipe, "stock_class", type(self.pipe)).__call__)
        own = {name: known[name].default for name in ("num_inference_steps", self.guidance_keyword) if name in known}
        sides = {side: known[side].default or self.default_size for side in ("height", "width") if side in known}
        return own | sides | self.model_defaults()

    def model_defaults(self) -> dict[str, Any]:
        known = parameters_of(getattr(self.pipe, "stock_class", type(self.pipe)).__call__)
        return {name: value for name, value in self.pipe.config.get(DEFAULTS_KEY, {}).items() if name in known}

    def fingerprint(self) -> str:
        """The checkpoint's identity. It is made of signs, which survive any change of precision."""
        digest, wanted = hashlib.sha256(), re.compile(f"{self.identifying}$")
        for name, module in sorted(self.plain_denoiser.named_modules(), key=lambda item: item[0]):
            for kind in (kind for kind in ("weight", "bias") if wanted.search(f"{name}.{kind}")):
                with align_module_device(layer := getattr(module, "base_layer", module)):
                    if (values := getattr(layer, kind, None)) is not None:
                        values = values if kind == "bias" else values[:8]
                        digest.update(torch.signbit(values.float()).cpu().numpy().tobytes())
        return digest.hexdigest()[:16]

    def check_repaintable(self, call: Call) -> None:
        """Raise a `UserError` if running this call again could not repaint its images."""
        for name in self.needed_encoders:
            if getattr(self.pipe, name, name) is None:
                raise UserError(f"Repainting encodes a prompt of its own, so it needs the pipeline's {name}.")

    # The denoiser's batches

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(parameters_of(self.plain_denoiser.__class__.forward))

    def inputs(self, args: tuple, kwargs: Mapping[str, Any]) -> Inputs:
        return dict(zip(self.input_names, args, strict=False)) | dict(kwargs)

    def batch_size(self, inputs: Inputs) -> int:
        return len(inputs[self.latents_input])

    def counting(self, count: Callable[[int], object]) -> RemovableHandle:
        """For a `with` block, in which `count` gets the number of rows in each call of the denoiser."""

        def hook(_: nn.Module, args: tuple, kwargs: dict[str, Any]) -> None:
            count(self.batch_size(self.inputs(args, kwargs)))

        return self.denoiser.register_forward_pre_hook(hook, with_kwargs=True)

    def conditional_copies(self, call: Call) -> int:
        """How many blocks of a guided batch follow the prompt. With several, the blocks cannot run apart."""
        return 1

    def conditional_blocks(self, call: Call, blocks: int, place: int) -> range:
        """A batch is blocks of one row for each image. These follow the prompt, in a step's call number `place`."""
        if self.two_pass_guidance:
            return range(0 if place else blocks)
        return range(max(0, blocks - self.conditional_copies(call)), blocks)

    def take(self, inputs: Inputs, rows: Sequence[int], texts: Sequence[Text | None] = ()) -> Inputs:
        """A copy of these rows. `texts`, one for each, replace their prompts, and None leaves one as it is."""
        shared = {name: inputs[name] for name in self.unbatched if name in inputs}
        taken = take_rows(inputs, rows, self.batch_size(inputs)) | shared
        for row, text in enumerate(texts):
            if text is not None:
                self._reword(taken, row, text)
        return taken

    def _reword(self, inputs: Inputs, row: int, text: Text) -> None:
        names, length = self.text_inputs, text["tokens"].shape[1]
        tokens = inputs[names["tokens"]]
        if "mask" in names:
            mask = inputs.get(names["mask"])
            mask = text["mask"].new_ones(tokens.shape[:2], device=tokens.device) if mask is None else mask
            longest = max(length, tokens.shape[1])
            inputs[names["tokens"]] = tokens = pad(tokens, (0, 0, 0, longest - tokens.shape[1]))
            inputs[names["mask"]] = mask = pad(mask, (0, longest - mask.shape[1]))
            tokens[row, :length], mask[row] = text["tokens"][0], pad(text["mask"][0], (0, longest - length))
        else:
            # Longer embeddings than the encoder makes are filled with repeats, which cross-attention does not notice.
            tokens[row] = text["tokens"][0, torch.arange(tokens.shape[1]) % length]
        if "pooled" in names:
            inputs[names["pooled"]][row] = text["pooled"][0]

    def run(self, inputs: Inputs) -> Tensor:
        rest = {name: value for name, value in inputs.items() if name != self.latents_input}
        return self.prediction(self.denoiser(inputs[self.latents_input], **rest))

    def prediction(self, output: Any) -> Tensor:
        """What the denoiser returned, as one tensor."""
        return output[0]

    # The latents' layout

    def grid(self, inputs: Inputs) -> Grid:
        """The latents' height and width, as the decoder sees them."""
        height, width = inputs[self.latents_input][0].shape[-2:]
        return height, width

    def spread(self, mask: Tensor, like: Tensor) -> Tensor:
        """A mask on the grid, in a form that broadcasts over one row of latents or of predictions."""
        return mask.to(like.device)

    # Noise

    def timesteps(self, call: Call) -> list[float]:
        """The call's schedule, without running it."""
        scheduler = self.pipe.scheduler.from_config(self.pipe.scheduler.config)
        schedule = retrieve_timesteps(scheduler, call["num_inference_steps"], **self._schedule_options(call))[
            0
        ].tolist()
        if call["denoising_start"] is not None:
            last = scheduler.config.num_train_timesteps * (1 - call["denoising_start"])
            return [timestep for timestep in schedule if timestep < last]
        return schedule if call["strength"] is None else schedule[self._skipped(len(schedule), call["strength"]) :]

    def _schedule_options(self, call: Call) -> dict[str, Any]:
        names = ("timesteps", "sigmas", "original_inference_steps", "mu")
        return {name: call[name] for name in names if call[name] is not None}

    def _shift(self, call: Call) -> float:
        """μ, by which a flow's schedule spends longer on the noisy steps of a larger image."""
        config, cell = self.pipe.scheduler.config, 2 * self.pipe.vae_scale_factor
        tokens = math.prod((call[side] or self.default_size) // cell for side in ("height", "width"))
        few, many = config.get("base_image_seq_len", 256), config.get("max_image_seq_len", 4096)
        least, most = config.get("base_shift", 0.5), config.get("max_shift", 1.15)
        return least + (most - least) * (tokens - few) / (many - few)

    def _skipped(self, steps: int, strength: float) -> int:
        return int(steps - steps * strength)

    def signal_share(self, timesteps: Sequence[float] | Tensor) -> Tensor:
        """The clean image's share of the latents' variance, which means the same under any schedule."""
        return signal_share(self.pipe.scheduler, torch.as_tensor(timesteps))

    # Images

    @torch.no_grad()
    def decode(self, latents: Tensor, grid: Grid | None = None) -> list[Image.Image]:
        """Latents as the scheduler has them, or as a call returns them. Packed ones need their `grid`."""
        vae, dtype = self.pipe.vae, self.pipe.vae.dtype
        latents = self._for_decoder(latents.to(self.pipe._execution_device).float(), grid)
        if upcast := dtype == torch.float16 and vae.config.get("force_upcast"):  # SDXL's autoencoder overflows in fp16
            nn.Module.float(vae)
        try:
            pixels = torch.cat([vae.decode(one.to(vae.dtype), return_dict=False)[0] for one in latents.split(1)])
        finally:
            if upcast:
                nn.Module.to(vae, dtype)
            self.pipe.maybe_free_model_hooks()
        return self.as_pictures(pixels)

    def _for_decoder(self, latents: Tensor, grid: Grid | None) -> Tensor:
        config = self.pipe.vae.config
        return latents / config.scaling_factor + (config.get("shift_factor") or 0)

    def as_pictures(self, pixels: Tensor) -> list[Image.Image]:
        return self.pipe.image_processor.postprocess(torch.nan_to_num(pixels.float()))

    def output_box(self, call: Call, box: Box, size: tuple[int, int]) -> Box:
        """A box in a picture of this width and height from the decoder, in the image that the call returns."""
        if not call["use_resolution_binning"]:
            return box
        sides = [call[side] or self.default_size for side in ("width", "height")] * 2
        scale = max(sides[0] / size[0], sides[1] / size[1])  # it is resized to cover the image, then cropped
        edges = (round((x - own / 2) * scale + side / 2) for x, own, side in zip(box, size * 2, sides, strict=True))
        left, top, right, bottom = (min(side, max(0, x)) for x, side in zip(edges, sides, strict=True))
        return left, top, right, bottom

    def blocked(self, output: Any) -> set[int]:
        """The images that the safety checker blacked out."""
        flags = (
            next(iter(output[1:]), None)
            if isinstance(output, tuple)
            else getattr(output, "nsfw_content_detected", None)
        )
        return {image for image, flag in enumerate(flags) if flag} if isinstance(flags, list) else set()

    # Adapters

    def attention_layers(self) -> Mapping[str, Layer]:
        """Those that an adapter can steer."""
        named = self.plain_denoiser.named_modules() if self.steerable else ()
        return {name: Layer.of(name, attn) for name, attn in named if re.fullmatch(self.steerable, name)}

    def choose_layers(self, blocks: Sequence[str] = ()) -> tuple[Layer, ...]:
        """The layers inside `blocks`, or else the family's default ones."""
        if not (layers := self.attention_layers()):
            raise UserError(f"There are no adapters for {self.family} models. Repainting steers them with no training.")
        return layers_in(layers, blocks or self._default_blocks(blocks_of(layers)))

    def _default_blocks(self, blocks: Sequence[str]) -> Sequence[str]:
        return spread_evenly(blocks)

    def caption_layers(self) -> tuple[nn.Module, ...]:
        """Those that a prompt goes through in the denoiser, before its cross-attention layers get it."""
        found = (getattr(self.plain_denoiser, name, None) for name in ("caption_projection", "caption_norm"))
        return tuple(layer for layer in found if layer is not None)

    def timestep(self, inputs: Inputs) -> Tensor:
        """On the scheduler's scale."""
        return inputs["timestep"]

    def token_grid(self, inputs: Inputs) -> Grid | None:
        """The attention layers' height and width, if they all have the same."""
        (height, width), patch = self.grid(inputs), self.plain_denoiser.config.patch_size
        return height // patch, width // patch

    def grid_module(self, layer: Layer) -> nn.Module | None:
        """Without a `token_grid`, the module around the layer whose input still has its height and width."""
        return None
