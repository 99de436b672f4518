"""Serve an export from `fair_classifier.py` on this computer only. It does not need this package.

python examples/serve_classifier.py runs/classifier
curl --data-binary @photo.jpg http://127.0.0.1:8000
"""

import io
import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import onnxruntime
import timm
import tyro
from PIL import Image, ImageOps

MAX_BYTES = 50 * 2**20


def make_server(folder: Path, port: int) -> HTTPServer:
    session, about = onnxruntime.InferenceSession(folder / "fair.onnx"), json.loads((folder / "fair.json").read_bytes())
    transform = timm.data.create_transform(**about["preprocessing"])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            try:
                size = int(self.headers.get("Content-Length", 0))
                if not 0 < size <= MAX_BYTES:
                    return self.send_error(413, f"Send an image of at most {MAX_BYTES >> 20} MB")
                image = ImageOps.exif_transpose(Image.open(io.BytesIO(self.rfile.read(size)))).convert("RGB")
            except OSError, ValueError, Image.DecompressionBombError:
                return self.send_error(400, "The body is not an image")
            (logits,) = session.run(None, {"x": transform(image)[None].numpy()})
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"label": about["classes"][logits.argmax()]}).encode())
            return None

    return HTTPServer(("127.0.0.1", port), Handler)


def main(folder: Path, /, port: int = 8000) -> None:
    make_server(folder, port).serve_forever()


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
