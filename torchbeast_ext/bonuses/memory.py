"""An episode's embeddings, for a bonus that compares each state with those before it."""

import torch
from torch import Tensor

from torchbeast_ext.saving.stateful import Stateful


class EpisodicMemory(Stateful):
    """Keeps the latest `capacity` embeddings of each environment's episode."""

    saved = ("past", "lengths")

    def __init__(self, capacity: int = 512) -> None:
        super().__init__()
        self.capacity, self.past, self.lengths = capacity, torch.empty(0), torch.zeros((), dtype=torch.int64)

    @torch.no_grad()
    def forward(self, starts: Tensor, embedding: Tensor, next_embedding: Tensor) -> tuple[Tensor, Tensor]:
        """Take in each step's φ(s_t), and compare φ(s_{t+1}) with the episode so far.

        Args:
            starts: [T, B] bool, whether the step is its episode's first.
            embedding: [T, B, D] φ(s_t).
            next_embedding: [T, B, D] φ(s_{t+1}), from the same episode as s_t.

        Returns:
            [T, B, L] the distance from φ(s_{t+1}) to each of the memory's L embeddings, infinite for those that are
            not among its episode's states up to s_t; and [B, L, D] those embeddings.
        """
        memory = torch.cat([self.past, embedding.transpose(0, 1)], dim=1)
        times = torch.arange(1, len(starts) + 1, device=starts.device)[:, None]
        lengths = times + 1 - torch.where(starts, times, 1 - self.lengths).cummax(0).values
        ages = (times + memory.shape[1] - len(starts))[..., None] - torch.arange(memory.shape[1], device=starts.device)
        held = (ages > 0) & (ages <= lengths.clamp(max=self.capacity)[..., None])
        self.lengths, self.past = lengths[-1], memory[:, -min(int(lengths[-1].max()), self.capacity) :]
        distances = torch.cdist(next_embedding.transpose(0, 1), memory, compute_mode="donot_use_mm_for_euclid_dist")
        return distances.transpose(0, 1).masked_fill(~held, torch.inf), memory
