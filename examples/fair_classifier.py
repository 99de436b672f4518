"""Audit a classifier against a spreadsheet of labels, make it fairer, and export it for `serve_classifier.py`.

python examples/fair_classifier.py my-model labels.csv gender race

The export needs the `onnx` extra.
"""

from pathlib import Path

import tyro

import vit_headfair

SETTINGS = vit_headfair.TrainSettings()


def main(
    model: str,
    labels: Path,
    label: str,
    group: str,
    /,
    out: Path = Path("runs/classifier"),
    settings: vit_headfair.TrainSettings = SETTINGS,
) -> None:
    classifier, data = vit_headfair.load(model), vit_headfair.read_data(labels, label=label, group=group)
    print(f"Audit: {vit_headfair.audit(classifier, data).save(out / 'audit')}")

    trained = vit_headfair.train(classifier, data, settings)
    results = trained.save(out / "fair").results
    print(f"Worst group: {results['before']['worst_group_accuracy']:.1%} -> {results['worst_group_accuracy']:.1%}")

    vit_headfair.export(trained.model, out / "fair.onnx", to="onnx")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
