"""The metrics that need pretrained networks. One that cannot be loaded is noted, and the rest go on."""

import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity
from torchvision.transforms.functional import pil_to_tensor

from .._shared.hub import public_name
from .._shared.keys import model_key
from .checkpoints import download_checkpoint, read_checkpoint
from .settings import EvaluationSettings

INSTALL_HINT = 'install the "evaluate" extra: pip install ".[evaluate]" in a clone of the project'


def as_tensor(images: Sequence[Image.Image]) -> Tensor:
    return torch.stack([pil_to_tensor(image) for image in images]) / 255


def _load_lpips(_: EvaluationSettings, device: torch.device) -> Any:
    # The public metric class can only load its weights itself, which torch refuses.
    from torchmetrics.functional.image import lpips
    from torchvision.models import AlexNet_Weights

    alexnet = read_checkpoint(download_checkpoint(AlexNet_Weights.IMAGENET1K_V1.url))
    linear = read_checkpoint(Path(lpips.__file__).with_name("lpips_models") / "alex.pth")
    model: Any = lpips._LPIPS(pretrained=False, net="alex", pnet_rand=True)
    # AlexNet's "features.3.weight" is "slice2.3.weight" here.
    model.net.load_state_dict({name: alexnet["features." + name.partition(".")[2]] for name in model.net.state_dict()})
    model.lins.load_state_dict({name.removeprefix("lin"): weight for name, weight in linear.items()})
    return model.to(device)


def _load_inception(_: EvaluationSettings, device: torch.device) -> Any:
    from torch_fidelity.feature_extractor_inceptionv3 import URL_INCEPTION_V3
    from torchmetrics.image.fid import FrechetInceptionDistance

    # torch-fidelity unpickles whatever file it gets, so it gets a copy that holds nothing but tensors.
    with TemporaryDirectory() as folder:
        torch.save(read_checkpoint(download_checkpoint(URL_INCEPTION_V3)), copy := Path(folder, "inception.pth"))
        return FrechetInceptionDistance(feature_extractor_weights_path=str(copy)).inception.to(device)


def _load_clip(settings: EvaluationSettings, device: torch.device) -> Any:
    from ..perception.judges import ImageTextModel

    return ImageTextModel(settings.clip_model, device)


def _load_dino(settings: EvaluationSettings, device: torch.device) -> Callable[[Sequence[Image.Image]], Tensor]:
    from transformers import AutoImageProcessor, AutoModel

    model = AutoModel.from_pretrained(settings.dino_model).to(device).eval()
    processor = AutoImageProcessor.from_pretrained(settings.dino_model)

    def embed(images: Sequence[Image.Image]) -> Tensor:
        # The whole picture, and no larger than it is: enlarging a small one costs much and adds nothing.
        patch = model.config.patch_size
        side = min(224, math.ceil(max(images[0].size) / patch) * patch)
        inputs = processor(
            list(images), size={"height": side, "width": side}, do_center_crop=False, return_tensors="pt"
        )
        options = {"interpolate_pos_encoding": True} if model.config.model_type == "vit" else {}
        return model(inputs.pixel_values.to(device), **options).last_hidden_state[:, 0]

    return embed


_LOADERS = {"lpips": _load_lpips, "dino": _load_dino, "clip_t": _load_clip, "fid": _load_inception}


class Networks:
    def __init__(self, settings: EvaluationSettings, device: torch.device) -> None:
        self._device = device
        self._loaded: dict[str, Any] = {}
        self.not_measured = {name: "not asked for" for name in _LOADERS if name not in settings.metrics}
        for name in settings.metrics:
            try:
                self._loaded[name] = _LOADERS[name](settings, device)
            except ImportError as error:
                self.not_measured[name] = f"{error.name or 'a library'} is missing; {INSTALL_HINT}"
            except (OSError, RuntimeError) as error:
                why = str(error).splitlines()[0]
                for source in (settings.dino_model, settings.clip_model, str(Path.home())):
                    why = why.replace(source, public_name(source) if source != str(Path.home()) else "~")
                self.not_measured[name] = f"its weights could not be loaded ({why[:200]})"
        self.identity = (sorted(self._loaded), model_key(settings.dino_model), model_key(settings.clip_model))

    def features(self, images: Sequence[Image.Image], *, whole_model: bool) -> dict[str, Tensor]:
        features = {}
        if "dino" in self._loaded:
            features["dino"] = self._loaded["dino"](images).float().cpu()
        if "fid" in self._loaded and whole_model:
            features["fid"] = self._loaded["fid"]((as_tensor(images) * 255).round().byte().to(self._device)).cpu()
        return features

    def text_match(self, images: Sequence[Image.Image], prompts: Sequence[str]) -> dict[str, Tensor]:
        if not (model := self._loaded.get("clip_t")):
            return {}
        return {"clip_t": 100 * cosine_similarity(model.embed_images(images), model.embed_texts(prompts))}

    def distance_outside(self, images: Tensor, references: Tensor, masks: Tensor) -> dict[str, Tensor]:
        """LPIPS with the person blacked out in both images."""
        if (metric := self._loaded.get("lpips")) is None:
            return {}
        outside = ((x * ~masks[:, None]).to(self._device) for x in (images, references))
        return {"lpips": metric(*outside, normalize=True).reshape(-1).cpu()}


def frechet_distance(pairs: Iterable[tuple[Tensor, Tensor]]) -> float:
    """Between two sets of features, which arrive a batch at a time."""
    from torchmetrics.image.fid import FrechetInceptionDistance

    metric = None
    for features, references in pairs:
        if metric is None:
            passthrough: Any = nn.Identity()
            passthrough.num_features = features.shape[1]
            metric = FrechetInceptionDistance(passthrough, sync_on_compute=False)
        metric.update(references, real=True)
        metric.update(features, real=False)
    assert metric is not None
    return max(0.0, metric.compute().item())
