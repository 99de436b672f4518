"""Moves the boundaries between classes to where the worst cell fares best.

Balanced weights lift the mean over cells, but a class between two others, such as middle age, still loses to both.
"""

import torch
from torch import Tensor

from ..data.examples import Examples
from ..settings import MIN_CELL

_STEPS, _RATE = 100, 0.02
_SOFTNESS = 0.25
"""Of the margins' spread: a row this near the boundary counts as partly wrong, which steadies small cells."""
_CELL_TEMPERATURE = 0.05
"""Cells whose error rates are this near the worst one's count too."""


def _risk(logits: Tensor, labels: Tensor, cells: Tensor) -> Tensor:
    """A smooth worst-cell error rate. Each cell is drawn toward the overall rate, as by `MIN_CELL` more rows."""
    margins = logits.gather(1, labels[:, None])[:, 0] - logits.scatter(1, labels[:, None], -torch.inf).amax(1)
    wrong = torch.sigmoid(-margins / (_SOFTNESS * margins.detach().std(correction=0).clamp_min(1e-6)))
    rates = (torch.zeros(int(cells.max()) + 1).index_add(0, cells, wrong) + MIN_CELL * wrong.mean()) / (
        cells.bincount() + MIN_CELL
    )
    return _CELL_TEMPERATURE * (rates / _CELL_TEMPERATURE).logsumexp(0)


@torch.enable_grad()
def worst_cell_offsets(logits: Tensor, examples: Examples) -> tuple[Tensor, float]:
    """What to add to each class's logit, and the smooth worst-cell error rate that is then left."""
    labels, cells = torch.tensor(examples.labels), torch.tensor(examples.cells).unique(return_inverse=True)[1]
    offsets = torch.zeros(logits.shape[1], requires_grad=True)
    # A class with few rows would be moved by chance alone.
    movable = labels.bincount(minlength=len(offsets)) >= MIN_CELL
    optimizer = torch.optim.Adam([offsets], _RATE * float((logits - logits.mean(1, keepdim=True)).std()))
    for _ in range(_STEPS):
        optimizer.zero_grad()
        risk = _risk(logits + offsets * movable, labels, cells)
        risk.backward()
        optimizer.step()
    return offsets.detach(), risk.item()
