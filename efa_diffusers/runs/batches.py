"""A resumable job over images, shared among processes and fitted to each one's card."""

from collections.abc import Callable, Iterable, Sequence
from itertools import batched

from .caching import share_out
from .memory import Batcher


def finish_missing[T](
    batcher: Batcher,
    runs: Iterable[Iterable[T]],
    is_done: Callable[[T], bool],
    work: Callable[[Sequence[T]], object],
    description: str,
) -> None:
    """Call `work` on each batch that has an item left to do. No batch mixes two of the `runs` of items.

    `work` also gets the batch's finished items, and must leave them as they are. Sums round differently in another
    batch, so this is what lets a resumed job end exactly as an unbroken one does.
    """

    def all_done(items: Sequence[T]) -> bool:
        return all(map(is_done, items))

    def do(share: Sequence[T]) -> None:
        for _ in batcher.run(share, lambda batch: all_done(batch) or work(batch)):
            pass

    # Cut by `most`, which unlike the size that fits is the same for every process.
    share_out(
        [share for items in runs for share in batched(items, batcher.most, strict=False)], all_done, do, description
    )
