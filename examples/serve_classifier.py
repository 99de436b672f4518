"""Serve an export from `fair_classifier.py` on this computer only. It does not need this package.

python examples/serve_classifier.py runs/classifier
curl --data-binary @photo.jpg http://127.0.0.1:8000
"""

import io
import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import onnxruntime
import timm
import tyro
from PIL import Image, ImageOps

MAX_BYTES = 50 * 2**20


def as_seen(image: Image.Image) -> Image.Image:
    """Upright and on white, as in training. `vit_headfair.open_image` also scales greys of more than 8 bits."""
    if image.mode == "F" or image.mode.startswith("I"):
        raise ValueError("more than 8 bits")
    image = ImageOps.exif_transpose(image).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def decide(logits: np.ndarray, about: dict) -> str | list[str]:
    classes, threshold = about["classes"], about["threshold"]
    if threshold is None:
        return classes[logits.argmax()]
    limit = np.log(threshold / (1 - threshold))
    if about["task"] == "multi-label":
        return [name for name, logit in zip(classes, logits, strict=True) if logit >= limit]
    positive = classes.index(about["positive_class"])
    log_odds = logits[0] if about["task"] == "single-logit" else logits[positive] - logits[1 - positive]
    return classes[positive if log_odds >= limit else 1 - positive]


def make_server(folder: Path, port: int) -> HTTPServer:
    session = onnxruntime.InferenceSession(folder / "fair.onnx")
    about = json.loads(session.get_modelmeta().custom_metadata_map["headfair"])
    transform = timm.data.create_transform(**about["preprocessing"])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            try:
                size = int(self.headers.get("Content-Length", 0))
                if not 0 < size <= MAX_BYTES:
                    return self.send_error(413, f"Send an image of at most {MAX_BYTES >> 20} MB")
                image = as_seen(Image.open(io.BytesIO(self.rfile.read(size))))
            except OSError, ValueError, Image.DecompressionBombError:
                return self.send_error(400, "The body is not an image of 8 bits")
            (logits,) = session.run(None, {"x": transform(image)[None].numpy()})
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"label": decide(logits[0], about)}).encode())
            return None

    return HTTPServer(("127.0.0.1", port), Handler)


def main(folder: Path, /, port: int = 8000) -> None:
    make_server(folder, port).serve_forever()


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
