"""OneRIDE (Nahirnyi, 2022)."""

from torch import Tensor

from torchbeast_ext.bonuses.base import RECOMMENDED_DEFAULTS
from torchbeast_ext.bonuses.dynamics import ImpactBonus, impact


def oneride_bonus(embedding: Tensor, next_embedding: Tensor, next_visits: Tensor) -> Tensor:
    """Equation 3.1 of the thesis:  r_t = ‖φ(s_{t+1}) − φ(s_t)‖₂ · 1[N_e(s_{t+1}) = 1].

    Args:
        embedding: [T, B, D] φ(s_t).
        next_embedding: [T, B, D] φ(s_{t+1}), from the same episode as s_t.
        next_visits: [T, B] N_e(s_{t+1}), this visit included.
    """
    return impact(embedding, next_embedding) * (next_visits == 1)


class OneRide(ImpactBonus):
    formula = staticmethod(oneride_bonus)
    defaults = RECOMMENDED_DEFAULTS | {"epochs": 4}
