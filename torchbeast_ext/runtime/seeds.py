"""Level seeds. Each run seed owns a block of them, split by purpose, so no two uses can overlap."""

from typing import Literal

PART = 2**22
_PURPOSES = ("training", "fixed levels", "evaluation in training", "evaluation")


def first_level_seed(
    run_seed: int, purpose: Literal["training", "fixed levels", "evaluation in training", "evaluation"]
) -> int:
    """The first of the PART seeds that `run_seed` has for `purpose`."""
    return (run_seed * len(_PURPOSES) + _PURPOSES.index(purpose)) * PART
