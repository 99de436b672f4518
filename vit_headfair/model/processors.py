"""A transformers model's own preprocessing, and timm's words for it."""

from functools import cached_property
from typing import Any, Self

import pydantic
from PIL import Image
from torch import Tensor

from efa_diffusers._shared.errors import UserError

_INTERPOLATIONS = {Image.Resampling[name.upper()]: name for name in ("nearest", "lanczos", "bilinear", "bicubic")}


class ImageProcessor(pydantic.BaseModel, extra="forbid"):
    """transformers takes seconds to import, so the processor is built when it is first used."""

    config: dict[str, Any]
    size: tuple[int, int]
    """Of what it returns."""

    @classmethod
    def of(cls, processor: Any, channels: int) -> Self:
        blanks = [Image.new("RGB" if channels == 3 else "L", size) for size in ((40, 60), (50, 30))]
        sizes = {processor(blank, return_tensors="pt")["pixel_values"].shape[-2:] for blank in blanks}
        if len(sizes) > 1:
            raise UserError("The model's image processor gives images of several sizes, which cannot be batched.")
        return cls.model_validate_json(f'{{"config": {processor.to_json_string()}, "size": {list(sizes.pop())}}}')

    @classmethod
    def like(cls, timm_config: dict[str, Any]) -> Self:
        """The processor that does what timm's evaluation transform does."""
        channels, height, width = timm_config["input_size"]
        scaled = {"height": int(height / timm_config["crop_pct"]), "width": int(width / timm_config["crop_pct"])}
        squashes = timm_config["crop_mode"] == "squash"
        if not squashes and (timm_config["crop_mode"] != "center" or height != width):
            raise UserError("no image processor of transformers crops as this model does")
        config = {
            "image_processor_type": "BitImageProcessor",
            "size": scaled if squashes else {"shortest_edge": scaled["height"]},
            "crop_size": {"height": height, "width": width},
            "resample": int(Image.Resampling[timm_config["interpolation"].upper()]),
            "image_mean": list(timm_config["mean"]),
            "image_std": list(timm_config["std"]),
            "do_convert_rgb": channels == 3,
        }
        return cls(config=config, size=(height, width))

    @cached_property
    def built(self) -> Any:
        import transformers

        kind: Any = getattr(transformers, str(self.config.get("image_processor_type")), None)
        if not (isinstance(kind, type) and issubclass(kind, transformers.BaseImageProcessor)):
            raise UserError(f"transformers has no image processor {self.config.get('image_processor_type')!r}.")
        return kind.from_dict(dict(self.config))  # type: ignore[attr-defined]

    def __call__(self, image: Image.Image) -> Tensor:
        return self.built(image, return_tensors="pt")["pixel_values"][0]

    def timm_config(self, channels: int) -> dict[str, Any]:
        """What timm's own transform needs to come as near as it can, and training's random crops to be scaled alike."""
        config = self.config
        if "data_config" in config:  # a timm model inside transformers
            return dict(config["data_config"])
        size = config.get("size") or {}
        side = size.get("shortest_edge") or size.get("height") or self.size[0]
        crop = config["crop_pct"] if config.get("crop_pct") and side < 384 else min(1, self.size[0] / side)
        full = 255 * config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 255
        normalises = config.get("do_normalize", False)

        def per_channel(key: str, neutral: float) -> tuple[float, ...]:
            values = config[key] if normalises else neutral
            return tuple(value / full for value in (values if isinstance(values, list) else [values] * channels))

        return {
            "input_size": (channels, *self.size),
            "crop_mode": "center"
            if "shortest_edge" in size and not (config.get("crop_pct") and side >= 384)
            else "squash",
            "crop_pct": crop,
            "interpolation": _INTERPOLATIONS.get(config.get("resample", 2), "bicubic"),
            "mean": per_channel("image_mean", 0),
            "std": per_channel("image_std", 1),
        }
