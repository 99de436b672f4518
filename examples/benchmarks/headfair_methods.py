"""Runs every method on one task and seed, and keeps each one's answers on the test rows."""

import copy
import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from accelerate import Accelerator
from headfair_baselines import BASELINES, dfr, reweighting_on_all_rows
from torch import Tensor, nn

import vit_headfair
from efa_diffusers._shared.files import atomic_file
from efa_diffusers.runs.caching import read_record, write_record
from vit_headfair import Examples, TrainSettings
from vit_headfair.data.batches import Batch
from vit_headfair.fitting.loop import Loop, wants_bf16
from vit_headfair.model.cost import count_heads
from vit_headfair.training import gated, trainer
from vit_headfair.training.classifier import Features, Linear, final_classifier
from vit_headfair.training.outcome import Trained
from vit_headfair.training.run import Run
from vit_headfair.training.selection import Score

PAPER_WEIGHTS = (0.5, 0.005)
"""The published weight sums over every head, and can swamp the task."""
Answers = tuple[Tensor, dict]
"""Logits on the test rows, and facts about how they came about."""


@dataclass(kw_only=True)
class Trial:
    backbone: nn.Module
    examples: Examples
    settings: TrainSettings
    folder: Path
    feature_file: Path
    """Frozen features by image, shared by all tasks and seeds."""

    def methods(self) -> dict[str, Callable[[], Answers]]:
        return {
            "HeadFair": self.headfair,
            **{name: partial(self.baseline, name) for name in BASELINES},
            "DFR": self.dfr,
            "reweighting, validation rows too": lambda: self.frozen_answers(reweighting_on_all_rows(self.seen)),
            "random heads": self.random_heads,
            "paper": self.paper,
        }

    def variants(self) -> dict[str, Callable[[], Answers]]:
        """HeadFair with a part changed."""
        return {
            "speedup 2": partial(self.headfair, speedup=2),
            "balancing alone": lambda: self.frozen_answers(final_classifier(self.seen, learn_from_validation=True)[0]),
            "without the bias mask": partial(self.headfair, bias_mask=False),
        }

    def result(self, name: str) -> dict:
        path = self.folder / f"{name}.json"
        if not path.exists():
            logits, facts = (self.methods() | self.variants())[name]()
            right = logits.argmax(1).numpy() == self.test.labels
            with atomic_file(path) as draft:
                draft.write_text(json.dumps(facts | {"right": right.tolist()}))
        return json.loads(path.read_bytes())

    @cached_property
    def test(self) -> Examples:
        return self.examples.split("test")

    def new_run(self) -> Run:
        accelerator = Accelerator()
        bf16 = wants_bf16(self.settings.precision, self.backbone, accelerator)
        return Run(
            training=self.examples.split("train"),
            validation=self.examples.split("val"),
            settings=self.settings,
            loop=Loop(accelerator=accelerator, seed=self.settings.seed, bf16=bf16, augment=self.settings.augment),
            start_cost=1,
        )

    def features(self, model: nn.Module, examples: Examples) -> Features:
        def pre_logits(batch: Batch) -> Tensor:
            return model.forward_head(model.forward_features(batch.images), pre_logits=True)

        return Features(examples, self.new_run().over_rows(model, examples, pre_logits, "features").double())

    def answers(self, model: nn.Module) -> Tensor:
        return self.new_run().over_rows(model, self.test, lambda batch: model(batch.images), "testing")

    @cached_property
    def frozen(self) -> Features:
        known = read_record(self.feature_file)[0] if self.feature_file.exists() else {}
        new = self.examples.take(~np.isin(self.examples.fingerprints, list(known)))
        if len(new):
            rows = self.features(self.backbone, new).values
            known |= {str(image): row.float() for image, row in zip(new.fingerprints, rows, strict=True)}
            write_record(self.feature_file, (known, None))
        return Features(self.examples, torch.stack([known[image] for image in self.examples.fingerprints]).double())

    @property
    def seen(self) -> Features:
        return self.frozen.take(self.examples.splits != "test")

    def frozen_answers(self, classifier: Linear) -> Answers:
        return classifier(self.frozen.split("test").values), {"backbone": "frozen"}

    def with_classifier(self, classifier: Linear) -> nn.Module:
        model = copy.deepcopy(self.backbone)
        model.reset_classifier(len(self.examples.classes))
        model.pretrained_cfg["label_names"] = self.examples.classes
        classifier.put_in(model)
        return model.to(Accelerator().device)

    def merit(self, name: str, logits: Tensor) -> Score | float:
        validation = self.examples.split("val")
        accuracy = (logits.argmax(1).numpy() == validation.labels).mean()
        return Score.of(logits, validation) if BASELINES[name].knows_groups else accuracy

    def best_frozen(self, name: str) -> Linear:
        torch.manual_seed(self.settings.seed)
        return max(
            BASELINES[name].frozen(self.seen), key=lambda fit: self.merit(name, fit(self.seen.split("val").values))
        )

    def fine_tuned(self, name: str, start: Linear) -> nn.Module:
        """From the method's own frozen classifier, for as many steps as HeadFair took."""
        run = self.new_run()
        run.loop.checkpoints = self.folder / "checkpoints" / name
        return BASELINES[name].fine_tune(self.with_classifier(start), run, self.result("HeadFair")["steps"])

    def baseline(self, name: str) -> Answers:
        """Frozen or fine-tuned, whichever is better on the validation rows."""
        frozen, validation = self.best_frozen(name), self.seen.split("val")
        tuned = self.fine_tuned(name, frozen)
        logits = tuned.head(self.features(tuned, validation.examples).values.to(tuned.head.weight)).detach().cpu()
        if self.merit(name, logits) > self.merit(name, frozen(validation.values)):
            return self.answers(tuned), {"backbone": "LoRA"}
        return self.frozen_answers(frozen)

    def dfr(self) -> Answers:
        """On the features that plain training ended with."""
        if self.result("plain")["backbone"] == "frozen":
            return self.frozen_answers(dfr(self.seen))
        model = self.fine_tuned("plain", self.best_frozen("plain"))
        dfr(self.features(model, self.examples.split("val"))).put_in(model)
        return self.answers(model), {"backbone": "LoRA"}

    def train(self, checkpoints: str, **changes) -> Trained:
        settings = replace(self.settings, **changes)
        folder = self.folder / "checkpoints" / checkpoints
        start = self.with_classifier(self.best_frozen("plain"))
        # The starting model's features are the frozen ones, which are already known.
        with patch.object(trainer, "train_gated", lambda model, _, run: gated.train_gated(model, self.seen, run)):
            return vit_headfair.train(start, self.examples, settings, checkpoints=folder)

    def headfair(self, **changes) -> Answers:
        return self.trained_answers(self.train("HeadFair", **changes))

    def trained_answers(self, trained: Trained) -> Answers:
        settings = trained.settings
        model, steps = trained.too_costly or trained.model, settings.steps_for(len(self.examples.split("train")))
        retrainings = sum(candidate.name.endswith("retrained") for candidate in trained.history)
        facts = {"heads": count_heads(model), "steps": steps + retrainings * (steps // 2)}
        facts |= {"history": [f"{each.name}: {each.score.worst:.3f}" for each in trained.history]}
        if settings.speedup:
            vit_headfair.save(model, self.folder / "fast", overwrite=True)
        return self.answers(model), facts

    def paper(self) -> Answers:
        """With as many images as HeadFair trained on, and whichever weight of its fairness loss validates best."""
        steps = round(self.result("HeadFair")["steps"] * self.settings.batch / TrainSettings(method="paper").batch)
        runs = [self.train("paper", method="paper", steps=steps, fairness_weight=each) for each in PAPER_WEIGHTS]
        best = max(runs, key=lambda trained: trained.chosen.score)
        logits, facts = self.trained_answers(best)
        return logits, facts | {"fairness_weight": best.settings.fairness_weight}

    def random_heads(self) -> Answers:
        """HeadFair's own stages and recovery, but the heads that go are drawn at random, until as few are left."""
        wanted, generator = self.result("HeadFair")["heads"], torch.Generator().manual_seed(self.settings.seed)
        # The region predictor and the gates are learned before any head goes, so those stages are HeadFair's own.
        ours, theirs = self.folder / "checkpoints/HeadFair", self.folder / "checkpoints/random heads"
        for stage in ours.glob("*/stage-[12].safetensors"):
            (theirs / stage.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(stage, theirs / stage.parent.name)
        shrink, is_acceptable, share = gated.shrink, gated.is_acceptable, 1 - wanted / count_heads(self.backbone)

        def shrink_at_random(model, saliency, *arguments):
            drawn = [torch.rand(len(layer), generator=generator) for layer in saliency.heads]
            return shrink(model, saliency._replace(heads=drawn), *arguments)

        def never_back_to_more_heads(candidate, history):
            return is_acceptable(candidate, history) or (candidate.heads, candidate.name[-9:]) == (wanted, "retrained")

        with patch.multiple(gated, shrink=shrink_at_random, is_acceptable=never_back_to_more_heads):
            return self.trained_answers(self.train("random heads", max_pruned=share))
