"""Named sets of defaults. A method ignores the entries for settings that it does not have."""

from typing import Any, NamedTuple


class Preset(NamedTuple):
    summary: str
    model: str  # the method, if none is named
    defaults: dict[str, Any]


_TORCHBEAST = {
    "learner": "vtrace",
    "epochs": 1,
    "optimizer": "rmsprop",
    "policy_lag": 1,
    "policy": "upstream",
    "reward_clipping": "abs_one",
    "bootstrap_timeouts": False,
    "baseline_cost": 0.5,
    "discounting": 0.99,
    "grad_norm_clipping": 40.0,
}
_MONOBEAST = _TORCHBEAST | {
    "num_envs": 8,
    "batch_size": 8,
    "unroll_length": 80,
    "hidden_size": 512,
    "use_lstm": False,
    "lstm_layers": 2,
    "loss_reduction": "sum",
    "learning_rate": 0.00048,
    "epsilon": 0.01,
    "entropy_cost": 0.0006,
    "total_steps": 100_000,
    "lr_horizon": 100_000,
}
_RIDE = _TORCHBEAST | {
    "num_envs": 32,
    "batch_size": 32,
    "unroll_length": 100,
    "hidden_size": 1024,
    "use_lstm": True,
    "lstm_layers": 2,
    "loss_reduction": "sum_time",
    "learning_rate": 0.0001,
    "epsilon": 1e-5,
    "entropy_cost": 0.0005,
    "intrinsic_reward_coef": 0.1,
    "total_steps": 30_000_000,
    "lr_horizon": 30_000_000,
}
_THESIS = _RIDE | {
    "unroll_length": 50,
    "hidden_size": 256,
    "lstm_layers": 1,
    "grad_norm_clipping": 10.0,
    "total_steps": 1_000_000,
}

PRESETS = {
    "thesis": Preset("the OneRIDE thesis: V-trace, one LSTM layer of 256", "oneride", _THESIS),
    "ride-paper": Preset("the RIDE paper: V-trace, two LSTM layers of 1024", "ride", _RIDE),
    "monobeast": Preset("TorchBeast's MonoBeast: V-trace, its optimiser and batch", "impala", _MONOBEAST),
}
