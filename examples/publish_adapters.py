"""Train the four standard adapters for a model, and publish each as OWNER/efa-MODEL-NAME. Run it again to resume.

python examples/publish_adapters.py OWNER
"""

from pathlib import Path

import tyro

from efa_diffusers.cli import main as efa


def main(
    owner: tyro.conf.Positional[str],
    model: str = "stable-diffusion-v1-5/stable-diffusion-v1-5",
    out: Path = Path("runs/adapters"),
    public: bool = False,
) -> None:
    for name in ("gender", "race", "gender-race", "gender-race-age"):
        folder = out / f"efa-{Path(model).name}-{name}"
        if not folder.exists():
            efa(["train", name, "--model", model, "--out", str(folder)])
        efa(["push", str(folder), f"{owner}/{folder.name}", *["--public"] * public])


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
