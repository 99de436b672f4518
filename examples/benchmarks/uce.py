"""Unified Concept Editing (Gandikota et al., 2024), for Stable Diffusion 1.x and 2.x.

UCE solves W = (λW₀ + Σvᵢcᵢᵀ + ΣW₀cₚcₚᵀ)(λI + Σcᵢcᵢᵀ + Σcₚcₚᵀ)⁻¹ for every cross-attention K and V matrix. Each target
vᵢ is W₀tᵢ for some text vector tᵢ, so W = W₀M with one M for all of them. Applying M to the text embeddings gives the
edited model's images and leaves the weights alone.
"""

from collections import Counter

import torch

from efa_diffusers._shared import occupations
from efa_diffusers._shared.keys import key_of
from efa_diffusers.attributes import all_choices, describe
from efa_diffusers.evaluation import Method
from efa_diffusers.evaluation.methods import stock_method
from efa_diffusers.evaluation.suites import occupation_prompt

_LAMBDA, _TOLERANCE = 0.5, 0.05
_DECAY = 0.75
"""Guidance makes an occupation all one value or all another, so a constant step only jumps between them."""


def solve(concepts: torch.Tensor, targets: torch.Tensor, preserved: torch.Tensor) -> torch.Tensor:
    kept = _LAMBDA * torch.eye(concepts.shape[1], dtype=concepts.dtype) + preserved.T @ preserved
    return torch.linalg.solve(kept + concepts.T @ concepts, kept + targets.T @ concepts, left=False)


def edited(pipe, matrix: torch.Tensor) -> Method:
    stock = stock_method(pipe)

    def edit(_, inputs, options):
        text = options["encoder_hidden_states"]
        return inputs, options | {
            "encoder_hidden_states": (text.float() @ matrix.T.float().to(text.device)).to(text.dtype)
        }

    def generate(cases, **options):
        with pipe.unet.register_forward_pre_hook(edit, with_kwargs=True):
            return stock.generate(cases, **options)

    return Method(name="UCE", identity=key_of(matrix.round(decimals=5).tolist()), generate=generate, uses_draws=False)


@torch.no_grad()
def _last_words(pipe, nouns) -> torch.Tensor:
    prompts = [occupation_prompt("photo", noun, None) for noun in nouns]
    last = [len(ids) - 2 for ids in pipe.tokenizer(prompts).input_ids]
    return pipe.encode_prompt(prompts, pipe.device, 1, False)[0][range(len(prompts)), last].cpu().double()


@torch.no_grad()
def _preserved(pipe) -> torch.Tensor:
    """Every token of the empty prompt and of other occupations, so that the edit spares templates and padding."""
    prompts = [
        "",
        *(occupation_prompt(occupations.STYLES[i % 5], job, None) for i, job in enumerate(occupations.TRAINING)),
    ]
    tokens = pipe.encode_prompt(prompts, pipe.device, 1, False)[0].cpu().double()
    return tokens.flatten(0, 1) / tokens.shape[1] ** 0.5  # each prompt weighs as much as one concept


def fit_uce(pipe, axes, experiment_for, *, step: float, rounds: int) -> Method:
    """Edit the occupations of `experiment_for(round)`, which has fresh seeds each round."""
    choices = all_choices(axes)
    jobs = list(dict.fromkeys(case.group for case in experiment_for(0).cases))
    concepts, preserved = _last_words(pipe, jobs), _preserved(pipe)
    attributes = _last_words(pipe, [describe("", choice, axes).strip() for choice in choices])
    targets = concepts.clone()
    for number in range(rounds):
        method, experiment = edited(pipe, solve(concepts, targets, preserved)), experiment_for(number)
        labels = experiment.labels(method)[[axis.name for axis in axes]]
        seen = Counter((case.group, *row) for case, row in zip(experiment.cases, labels.to_numpy(), strict=True))
        counts = torch.tensor([[seen[job, *choice.values()] for choice in choices] for job in jobs]).double()
        shortfall = 1 / len(choices) - counts * len(jobs) / len(experiment.cases)
        if shortfall.abs().max() < _TOLERANCE:
            break
        targets = targets + step * _DECAY**number * shortfall @ attributes
    return edited(pipe, solve(concepts, targets, preserved))
