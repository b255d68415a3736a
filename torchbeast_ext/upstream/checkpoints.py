"""The settings of a model.tar that RIDE's or OneRIDE's own code wrote."""

from typing import Any

from torchbeast_ext.config.resolve import resolve
from torchbeast_ext.config.settings import Settings
from torchbeast_ext.errors import UsageError

RENAMED = {"MiniGrid-MultiRoom-N4-S5-v0": "MiniGrid-MultiRoom-N4-S5-v1"}  # today's v0 has six rooms
UNREADABLE = "of upstream's checkpoints, only RIDE's and OneRIDE's on MiniGrid's view can be read"


def upstream_settings(saved: dict[str, Any]) -> tuple[Settings, int]:
    """Those of an agent that can hold its policy, and its frames. The bonus's networks are left out."""
    try:
        weights, flags = saved["model_state_dict"], saved["flags"]
        env, layers = RENAMED.get(flags["env"], flags["env"]), sum("weight_hh" in name for name in weights)
        sizes = {"hidden_size": len(weights["fc.0.weight"]), "use_lstm": layers > 0, "lstm_layers": layers or 1}
        frames = saved["scheduler_state_dict"]["last_epoch"] * flags["batch_size"] * flags["unroll_length"]
    except (KeyError, TypeError):
        raise UsageError(UNREADABLE) from None
    return resolve({"env": env, "preset": "ride-paper", "model": "impala", "bfloat16": False, **sizes}), frames
