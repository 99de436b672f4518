"""What Flux, Flux2 and Qwen-Image share: each 2×2 cells of latents are one token, and guidance takes two passes."""

from torch import Tensor
from torch.nn.functional import pad, pixel_shuffle, pixel_unshuffle

from .._shared.errors import UserError
from .base import Grid, Host, Inputs


def unpack(tokens: Tensor, grid: Grid | None) -> Tensor:
    """[batch, tokens, 4 × channels] to [batch, channels, height, width]."""
    if grid is None:
        raise UserError("Packed latents do not say how wide they are. Pass their grid.")
    return pixel_shuffle(tokens.mT.unflatten(2, (grid[0] // 2, grid[1] // 2)), 2)


class PackedHost(Host):
    two_pass_guidance = True

    def token_grid(self, inputs: Inputs) -> Grid:
        raise NotImplementedError

    def grid(self, inputs: Inputs) -> Grid:
        height, width = self.token_grid(inputs)
        return 2 * height, 2 * width

    def spread(self, mask: Tensor, like: Tensor) -> Tensor:
        tokens = pixel_unshuffle(mask[None].to(like.device), 2).flatten(1).T.repeat(1, like.shape[-1] // 4)
        return pad(tokens, (0, 0, 0, like.shape[-2] - len(tokens)))  # reference images' tokens follow the latents'
