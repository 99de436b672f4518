"""A zero-shot image-text model, such as SigLIP or CLIP."""

import os
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.hub import hub_errors, public_name
from efa_diffusers._shared.processes import new_accelerator
from efa_diffusers._shared.progress import progress
from efa_diffusers._shared.tensors import whole_weights

from ...data.examples import Examples
from ...data.workers import in_order, worker_count
from ...model.from_transformers import quiet_transformers
from ...prediction import BATCH_SIZE
from ..loop import wants_bf16


class ImageTextModel:
    """Gives images and phrases unit vectors, whose product says how well they fit."""

    def __init__(self, source: str | os.PathLike[str]) -> None:
        from transformers import AutoModel, AutoProcessor

        self.name, accelerator = public_name(source), new_accelerator()
        try:
            with quiet_transformers(), hub_errors(os.fspath(source)), whole_weights(f"The weights of {self.name}"):
                model = AutoModel.from_pretrained(
                    source, dtype=torch.float32, use_safetensors=True, trust_remote_code=False
                )
                self.processor = AutoProcessor.from_pretrained(source, trust_remote_code=False)
        except UserError:
            raise
        except (OSError, ValueError) as error:
            raise UserError(f"transformers cannot load {self.name}: {' '.join(str(error).split())[:400]}") from error
        if not (hasattr(model, "get_image_features") and hasattr(model, "get_text_features")):
            raise UserError(f"{self.name} is a {type(model).__name__}, not an image-text model such as SigLIP or CLIP.")
        dtype = torch.bfloat16 if wants_bf16("auto", model, accelerator) else torch.float32
        self.model = model.to(accelerator.device, dtype).eval()

    @torch.no_grad()
    def phrases(self, phrases: Sequence[str]) -> Tensor:
        length = self.model.config.text_config.max_position_embeddings  # SigLIP reads its last, padded position
        text = [phrase.lower() for phrase in phrases]
        inputs = self.processor(text=text, padding="max_length", max_length=length, truncation=True)
        return _unit(
            self.model.get_text_features(**inputs.convert_to_tensors("pt").to(self.model.device)).pooler_output
        )

    @torch.no_grad()
    def images(self, examples: Examples) -> Tensor:
        def read(rows: np.ndarray) -> dict[str, np.ndarray]:
            each = [self.processor(images=picture.image, return_tensors="np") for picture in examples.read(rows)]
            return {key: np.concatenate([inputs[key] for inputs in each]) for key in each[0]}

        chunks = np.split(np.arange(len(examples)), range(BATCH_SIZE, len(examples), BATCH_SIZE))
        device, vectors = self.model.device, []
        workers = examples.in_workers and worker_count(beside_cpu_model=device.type == "cpu")
        for arrays in progress(in_order(read, chunks, workers), "reading images", len(chunks), leave=False):
            inputs = {key: torch.as_tensor(array, device=device) for key, array in arrays.items()}
            inputs["pixel_values"] = inputs["pixel_values"].to(self.model.dtype)
            vectors.append(_unit(self.model.get_image_features(**inputs).pooler_output))
        return torch.cat(vectors)


def _unit(vectors: Tensor) -> Tensor:
    return torch.nn.functional.normalize(vectors.float().cpu(), dim=1)
