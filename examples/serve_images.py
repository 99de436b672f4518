"""Serve concurrent requests from one loaded model, balanced across all of them and across restarts.

python examples/serve_images.py --model demo --axes race
curl --data "a photo of a doctor" --output doctor.png http://127.0.0.1:8000
curl http://127.0.0.1:8000    # the counts so far
"""

import io
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import tyro

from efa_diffusers import BalancedSampler, load_model

MAX_BYTES = 10_000


def make_server(pipe, state: Path, port: int, **options) -> ThreadingHTTPServer:
    sampler = BalancedSampler.load(state) if state.exists() else BalancedSampler()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.answer("application/json", json.dumps(sampler.counts).encode())

        def do_POST(self) -> None:
            size = self.headers.get("Content-Length", "")
            if not (size.isdecimal() and 0 < int(size) <= MAX_BYTES):
                return self.send_error(400, f"Send a prompt of at most {MAX_BYTES:,} bytes")
            prompt = self.rfile.read(int(size)).decode(errors="replace")
            (image,) = pipe(prompt=prompt, efa_sampler=sampler, **options).images
            sampler.save(state)
            image.save(png := io.BytesIO(), "PNG")
            return self.answer("image/png", png.getvalue())

        def answer(self, kind: str, body: bytes) -> None:
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(body)

    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


def main(
    model: str = "demo", axes: str = "race", device: str = "cpu", state: Path = Path("sampler.json"), port: int = 8000
) -> None:
    pipe = load_model(model, device=device)
    pipe.load_efa(axes)
    make_server(pipe, state, port).serve_forever()


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
