"""An adapter: its config and weights, in memory and in a folder."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, Self

import torch
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, model_validator
from torch import nn

from ._shared.errors import UserError
from ._shared.files import atomic_files, refuse_to_replace
from ._shared.formats import parse_versioned
from ._shared.hub import push_folder
from ._shared.tensors import read_tensors, write_tensors
from .attributes import MAX_AXES, Axis
from .caching import key_of, weights_key
from .card import model_card
from .host import Layer, choose_layers, cross_attention_layers, fingerprint
from .predictor import AttentionPredictor

FORMAT_VERSION = 1
CONFIG_FILE, WEIGHTS_FILE, SHEET_FILE = "efa_config.json", "efa_weights.safetensors", "samples.png"
_MAX_CONFIG_BYTES = 1_000_000


class AdapterConfig(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: int = FORMAT_VERSION
    name: str = Field(pattern=r"^\w[\w-]*$")
    axes: tuple[Axis, ...] = Field(min_length=1, max_length=MAX_AXES)
    prompts: tuple[str, ...]
    """The prompt of every value, axis by axis."""
    token_counts: tuple[int, ...]
    """Each prompt's length, start and end tokens included."""
    layers: tuple[Layer, ...] = Field(min_length=1, max_length=256)
    width: int = Field(gt=0, le=1024)
    steers: Literal["conditional", "both"] = "conditional"
    """Which halves of classifier-free guidance are steered."""
    first_timestep: int | None = Field(default=None, ge=0)
    """Noisier timesteps, which decide the layout, are not steered. None steers all."""
    base_model: str = ""
    base_fingerprint: str
    recipe: dict[str, Any] = {}
    validation: dict[str, Any] = {}

    @model_validator(mode="after")
    def _check_prompts(self) -> Self:
        if not len(self.values) == len(self.prompts) == len(self.token_counts):
            raise ValueError("there must be one prompt and one token count for each value")
        if not all(0 < count <= 77 for count in self.token_counts):
            raise ValueError("a value's prompt must have 1 to 77 tokens")
        return self

    @property
    def values(self) -> list[tuple[str, str]]:
        """Every (axis, value), in the order of `prompts` and of the predictor's channels."""
        return [(axis.name, value) for axis in self.axes for value in axis.values]


def count_tokens(pipe: Any, prompts: Sequence[str]) -> tuple[int, ...]:
    tokenizer = pipe.tokenizer or pipe.tokenizer_2  # the SDXL refiner has only the second
    return tuple(len(ids) for ids in tokenizer(list(prompts), truncation=True).input_ids)


class EFAAdapter(nn.Module):
    """One predictor for each steered layer."""

    def __init__(self, config: AdapterConfig) -> None:
        super().__init__()
        self.config = config
        self.sample_sheet: Image.Image | None = None
        self.predictors = nn.ModuleList(
            AttentionPredictor(
                channels=layer.channels,
                heads=layer.heads,
                values=len(config.values),
                tokens=max(config.token_counts),
                width=config.width,
            )
            for layer in config.layers
        )
        self.eval()

    @classmethod
    def for_pipeline(
        cls,
        pipe: Any,
        axes: Sequence[Axis],
        *,
        name: str | None = None,
        blocks: Sequence[str] = (),
        width: int = 96,
        steers: Literal["conditional", "both"] = "conditional",
    ) -> Self:
        """An untrained adapter that fits `pipe`."""
        prompts = tuple(axis.prompt(value) for axis in axes for value in axis.values)
        config = AdapterConfig(
            name=name or "-".join(axis.name for axis in axes),
            axes=tuple(axes),
            prompts=prompts,
            token_counts=count_tokens(pipe, prompts),
            layers=choose_layers(pipe.unet, blocks),
            width=width,
            steers=steers,
            base_model=_public_name(pipe.name_or_path or ""),
            base_fingerprint=fingerprint(pipe.unet),
        )
        return cls(config)

    def key(self) -> str:
        """Changes whenever the adapter's images would."""
        return key_of(weights_key(self), self.config.prompts, self.config.steers, self.config.first_timestep)

    def amend(self, **fields: Any) -> None:
        self.config = self.config.model_copy(update=fields)

    def check_fit(self, pipe: Any) -> None:
        config, layers = self.config, cross_attention_layers(pipe.unet)
        refusal = f'The adapter "{config.name}" was made for {config.base_model or "another model"} and does not fit'
        for layer in config.layers:
            if layers.get(layer.name) != layer:
                raise UserError(f"{refusal}: it needs ({layer}), and this UNet has ({layers.get(layer.name)}).")
        if count_tokens(pipe, config.prompts) != config.token_counts:
            raise UserError(f"{refusal}: this model's tokenizer splits its prompts differently.")

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the config, the weights and a model card."""
        refuse_to_replace_adapter(Path(folder), overwrite=overwrite)
        with atomic_files(Path(folder)) as draft:
            write_tensors(draft / WEIGHTS_FILE, self.state_dict())
            (draft / CONFIG_FILE).write_text(self.config.model_dump_json(indent=2) + "\n", "utf-8")
            if self.sample_sheet:
                self.sample_sheet.save(draft / SHEET_FILE)
            card = model_card(self.config.model_dump(), SHEET_FILE if self.sample_sheet else None)
            (draft / "README.md").write_text(card, "utf-8")

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        folder = Path(folder)
        for file in (CONFIG_FILE, WEIGHTS_FILE):
            if not (folder / file).is_file():
                raise UserError(f"{folder} holds no EFA adapter: {file} is missing.")
        with torch.device("meta"):  # nothing is allocated on the config's word alone
            adapter = cls(_read_config(folder / CONFIG_FILE))
        weights = {name: value.float().clone() for name, value in read_tensors(folder / WEIGHTS_FILE).items()}
        if {k: v.shape for k, v in weights.items()} != {k: v.shape for k, v in adapter.state_dict().items()}:
            raise UserError(f"The weights in {folder / WEIGHTS_FILE} are not the ones that {CONFIG_FILE} describes.")
        if not all(value.isfinite().all() for value in weights.values()):
            raise UserError(f"{folder / WEIGHTS_FILE} is damaged: some weights are not finite.")
        adapter.load_state_dict(weights, assign=True)
        with suppress(OSError), Image.open(folder / SHEET_FILE) as sheet:  # only the model card needs it
            adapter.sample_sheet = sheet.copy()
        return adapter.requires_grad_(False)

    def push_to_hub(self, repo_id: str, *, private: bool = True, token: str | None = None) -> str:
        """Publish the adapter with its model card, and return the repository's address. New ones are private."""
        with TemporaryDirectory() as folder:
            self.save(folder)
            return push_folder(
                Path(folder), repo_id, [file.name for file in Path(folder).iterdir()], private=private, token=token
            )


def refuse_to_replace_adapter(folder: Path, *, overwrite: bool) -> None:
    for file in (CONFIG_FILE, WEIGHTS_FILE, "README.md"):
        refuse_to_replace(folder / file, overwrite=overwrite)


def _public_name(name_or_path: str | os.PathLike[str]) -> str:
    """Adapters get published, so a local model is recorded without the folders above it."""
    return Path(name_or_path).name if Path(name_or_path).exists() else str(name_or_path)


def _read_config(path: Path) -> AdapterConfig:
    if path.stat().st_size > _MAX_CONFIG_BYTES:
        raise UserError(f"{path} is over {_MAX_CONFIG_BYTES:,} bytes, too large for an adapter's config.")
    try:
        fields = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is truncated or is not JSON ({error}).") from error
    return parse_versioned(AdapterConfig, fields, path)
