"""An adapter: its config and weights, in memory and in a folder."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, Self

import torch
from PIL import Image
from torch import nn

from .._shared.errors import UserError
from .._shared.hub import CARD, public_name, seal_card
from .._shared.keys import key_of, weights_key
from .._shared.outputs import Outputs
from .._shared.tensors import read_tensors, write_tensors
from ..attributes import Axis, canonical_name, name_of
from ..hosts import host_of
from .card import model_card
from .config import CONFIG_FILE, SHEET_FILE, WEIGHTS_FILE, AdapterConfig, read_config
from .predictor import AttentionPredictor
from .publishing import push_adapter


class EFAAdapter(nn.Module):
    """One predictor for each steered layer."""

    def __init__(self, config: AdapterConfig) -> None:
        super().__init__()
        self.config = config
        self.sample_sheet: Image.Image | None = None
        self._folder: Path | None = None
        self.predictors = nn.ModuleList(
            AttentionPredictor(
                channels=layer.channels,
                heads=layer.heads,
                values=len(config.values),
                tokens=max(config.token_counts),
                width=config.width,
                joint=layer.joint,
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
        """An untrained adapter that fits `pipe`.

        Args:
            axes: The axes that it will steer.
            name: What `load_efa` finds it by. By default, the axes' names joined by hyphens.
            blocks: The denoiser's blocks to steer. By default, the model family's own choice.
            width: The channels of each layer's predictor.
            steers: Which halves of classifier-free guidance are steered.
        """
        host = host_of(pipe)
        prompts = tuple(axis.prompt(value) for axis in axes for value in axis.values)
        config = AdapterConfig(
            name=canonical_name(name) if name else name_of(axes),
            axes=tuple(axes),
            prompts=prompts,
            token_counts=host.count_tokens(prompts),
            layers=host.choose_layers(blocks),
            width=width,
            steers=steers,
            base_model=public_name(pipe.name_or_path or ""),
            base_fingerprint=host.fingerprint(),
        )
        return cls(config)

    def key(self) -> str:
        """Changes whenever the adapter's images would."""
        config = self.config
        return key_of(weights_key(self), config.prompts, config.steers, config.first_signal, config.first_timestep)

    def amend(self, **fields: Any) -> None:
        self.config = self.config.model_copy(update=fields)

    def check_fit(self, pipe: Any) -> None:
        config, host = self.config, host_of(pipe)
        layers = host.attention_layers()
        refusal = f'The adapter "{config.name}" was made for {config.base_model or "another model"} and does not fit'
        for layer in config.layers:
            if layers.get(layer.name) != layer:
                raise UserError(f"{refusal}: it needs ({layer}), and this model has ({layers.get(layer.name)}).")
        if host.count_tokens(config.prompts) != config.token_counts:
            raise UserError(f"{refusal}: this model's tokenizer splits its prompts differently.")

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the config, the weights and a model card. An adapter in `folder` is replaced only with `overwrite`."""
        with adapter_outputs(folder, overwrite=overwrite).files() as draft:
            self._write(draft)
        self._folder = Path(folder).absolute()

    def _write(self, folder: Path) -> None:
        write_tensors(folder / WEIGHTS_FILE, self.state_dict())
        (folder / CONFIG_FILE).write_text(self.config.model_dump_json(indent=2) + "\n", "utf-8")
        if self.sample_sheet:
            self.sample_sheet.save(folder / SHEET_FILE)
        card = model_card(self.config.model_dump(), SHEET_FILE if self.sample_sheet else None)
        (folder / CARD).write_text(seal_card(card), "utf-8")

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        folder = Path(folder)
        for file in (CONFIG_FILE, WEIGHTS_FILE):
            if not (folder / file).is_file():
                raise UserError(f"{folder} holds no EFA adapter: {file} is missing.")
        with torch.device("meta"):  # nothing is allocated on the config's word alone
            adapter = cls(read_config(folder / CONFIG_FILE))
        weights = {name: value.float().clone() for name, value in read_tensors(folder / WEIGHTS_FILE).items()}
        if {k: v.shape for k, v in weights.items()} != {k: v.shape for k, v in adapter.state_dict().items()}:
            raise UserError(f"The weights in {folder / WEIGHTS_FILE} are not the ones that {CONFIG_FILE} describes.")
        if not all(value.isfinite().all() for value in weights.values()):
            raise UserError(f"{folder / WEIGHTS_FILE} is damaged: some weights are not finite.")
        adapter.load_state_dict(weights, assign=True)
        with suppress(OSError), Image.open(folder / SHEET_FILE) as sheet:  # only the model card needs it
            adapter.sample_sheet = sheet.copy()
        adapter._folder = folder.absolute()
        return adapter.requires_grad_(False)

    def push_to_hub(
        self, repo_id: str, *, private: bool = True, token: str | None = None, overwrite: bool = False
    ) -> str:
        """Publish the adapter with its model card, and return the repository's address. New ones are private.

        An adapter that is unchanged since it was saved or loaded goes up with its folder's card, edits included.
        A README in the repository that somebody wrote is replaced only with `overwrite`.
        """
        with TemporaryDirectory() as spare:
            if not (folder := self._folder_with_card()):
                self._write(folder := Path(spare))
            return push_adapter(folder, repo_id, private=private, token=token, overwrite=overwrite)

    def _folder_with_card(self) -> Path | None:
        if self._folder and (self._folder / CARD).is_file():
            with suppress(UserError):  # it may have been moved or damaged since
                saved = self.load(self._folder)
                return self._folder if (saved.config, saved.key()) == (self.config, self.key()) else None
        return None


def adapter_outputs(folder: str | os.PathLike[str], *, overwrite: bool) -> Outputs:
    files = (CONFIG_FILE, WEIGHTS_FILE, CARD, SHEET_FILE)
    return Outputs(folder, "efa train", files, overwrite=overwrite, repeatable=False)
