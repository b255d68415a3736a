"""Draws what a policy attended to."""

from typing import Any

import numpy as np
from PIL import Image
from torch import nn

from torchbeast_ext.models.attention import AttentionEncoder
from torchbeast_ext.worlds.minigrid.world import picture_of

GLOW = (255, 160, 0)
MAX_OPACITY = 0.75


class Gaze:
    """Listens to the first `AttentionEncoder` in a network, if it has one."""

    def __init__(self, network: nn.Module) -> None:
        encoders = [part for part in network.modules() if isinstance(part, AttentionEncoder)][:1]
        self._hooks = [encoder.register_forward_hook(self._note) for encoder in encoders]
        self._latest: tuple[str, np.ndarray, np.ndarray] | None = None

    def draw(self, height: int) -> Image.Image | None:
        """The frame that it last read, lit by the weights, summed over the heads. The largest is the brightest."""
        if self._latest is None:
            return None
        kind, frame, weights = self._latest
        picture = Image.fromarray(_picture(kind, frame)).convert("RGB")
        size = picture.width * height // picture.height, height
        rows = weights.T if kind in ("view", "cells") else weights
        glow = Image.fromarray((255 * MAX_OPACITY * rows / rows.max()).astype(np.uint8))
        return Image.composite(
            Image.new("RGB", size, GLOW), picture.resize(size), glow.resize(size, Image.Resampling.NEAREST)
        )

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _note(self, encoder: Any, inputs: Any, outputs: Any) -> None:
        self._latest = encoder.kind, inputs[0][0].numpy(), outputs[1][0].sum(0).numpy()


def _picture(kind: str, frame: np.ndarray) -> np.ndarray:
    """Rows of pixels. Of a stack, it shows the latest frame."""
    if kind == "image":
        return np.moveaxis(frame, 0, 2) if len(frame) == 3 else frame[-1]
    if kind in ("planes", "symbols"):
        return (255 * (frame.mean(2) - frame.min()) / (np.ptp(frame) or 1)).astype(np.uint8)
    return picture_of(frame)
