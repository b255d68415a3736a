"""Level seeds. They are split by purpose, so no run ever evaluates on a seed that any run trains on."""

from typing import Literal

import numpy as np

PART = 2**22
BLOCKS = 128  # of one part for each purpose. So all seeds are below 2^31, which every library takes
_PURPOSES = ("training", "fixed levels", "evaluation in training", "evaluation")


def first_level_seed(
    run_seed: int,
    purpose: Literal["training", "fixed levels", "evaluation in training", "evaluation"],
    count: int = PART // 2,
) -> int:
    """The first of `count` seeds. The first run seeds have a block each, and the others a random place in one."""
    block, place = run_seed, 0
    if run_seed >= BLOCKS:
        block, place = np.random.default_rng(run_seed).integers([BLOCKS, PART - count + 1]).tolist()
    return (block * len(_PURPOSES) + _PURPOSES.index(purpose)) * PART + place
