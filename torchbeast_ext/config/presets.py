"""Named sets of defaults. A method ignores the entries for settings that it does not have."""

from typing import Any, NamedTuple


class Preset(NamedTuple):
    summary: str
    model: str  # the method, if none is named
    defaults: dict[str, Any]
    by_method: dict[str, dict[str, Any]] = {}  # noqa: RUF012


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
    "episodic_life": True,
}
_POLYBEAST = _MONOBEAST | {"policy": "upstream-deep", "lstm_layers": 1}
_RIDE = _TORCHBEAST | {
    "num_envs": 32,
    "batch_size": 32,
    "unroll_length": 100,
    "hidden_size": 1024,
    "bfloat16": True,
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
_CSG = _MONOBEAST | {
    "policy": "embedded",
    "unroll_length": 100,
    "hidden_size": 256,
    "use_lstm": True,
    "entropy_cost": 0.01,
    "total_steps": 5_000_000,
    "lr_horizon": 5_000_000,
    "fade": False,
    "gan_hidden_size": 256,
    "gan_samples": 128,
    "goal_steps_max": 10,
    "navigator_win_reward": 1.0,
    "navigator_discounting": 0.99,
    "generator_entropy_cost": 0.075,
    **dict.fromkeys(["notes", "detailed_subgoals", "subgoal_mask"], False),
    **dict.fromkeys(["hindsight_cost", "side_effect_cost", "subgoal_cost", "abandon_cost", "practice_share"], 0.0),
    **dict.fromkeys(["first_visit", "first_effect"], 0.0),
}
_CSG_ALPHA = {model: {"intrinsic_reward_coef": 1.5} for model in ("csg", "gan-curiosity")}
_NOVELD_BONUS = {
    "intrinsic_reward_coef": 0.05,
    "frozen_trunk": True,
    "bonus_optimizer": "adam",
    "bonus_learning_rate": 1e-4,
}
_AMIGO_AGENT = {
    "policy": "upstream",
    "use_lstm": False,
    "hidden_size": 256,
    "num_envs": 8,
    "batch_size": 8,
    "unroll_length": 100,
    "loss_reduction": "sum_time",
    "learning_rate": 1e-3,
    "epsilon": 0.01,
    "entropy_cost": 0.0005,
    "intrinsic_reward_coef": 1.0,
}
_ON_RIDE: dict[str, dict[str, Any]] = {  # where another method's bonus differs from RIDE's in scale or networks
    "count": {"intrinsic_reward_coef": 0.005},
    "cbet": {"intrinsic_reward_coef": 0.005},
    "dowham": {"intrinsic_reward_coef": 0.5, "entropy_cost": 0.001},
    "noveld": _NOVELD_BONUS,
}
_NOVELD = _RIDE | _NOVELD_BONUS | {"policy": "noveld", "total_steps": 500_000_000, "lr_horizon": 500_000_000}
_E3B = _RIDE | {
    "num_envs": 8,
    "batch_size": 8,
    "unroll_length": 80,
    "lstm_layers": 1,
    "entropy_cost": 0.005,
    "intrinsic_reward_coef": 1.0,
    "embedding_size": 1024,
    "bonus_optimizer": "adam",
    "bonus_learning_rate": 1e-4,
}
_BASELINES_PPO = {
    "learner": "ppo",
    "optimizer": "adam",
    "num_envs": 1,
    "batch_size": 1,
    "epochs": 4,
    "clip_values": True,
    "entropy_cost": 0.01,
    "reward_clipping": "none",
    "bootstrap_timeouts": False,
}
_AGAC = _BASELINES_PPO | {
    "policy": "agac",
    "adversary": "adversary",
    "hidden_size": 256,
    "num_input_frames": 4,
    "unroll_length": 2048,
    "minibatches": 8,
    "learning_rate": 3e-4,
    "intrinsic_reward_coef": 0.1,
    "count_scope": "rollout",
    "total_steps": 200_000_000,
}
_RAPID = _BASELINES_PPO | {
    "policy": "tanh",
    "unroll_length": 128,
    "minibatches": 4,
    "learning_rate": 1e-4,
    "max_clone_steps": 1_000_000,
    "total_steps": 30_000_000,
}

PRESETS = {
    "thesis": Preset("the OneRIDE thesis: V-trace, one LSTM layer of 256", "oneride", _THESIS, _ON_RIDE),
    "ride-paper": Preset("the RIDE paper: V-trace, two LSTM layers of 1024", "ride", _RIDE, _ON_RIDE),
    "csg-paper": Preset(
        "the CSG paper: V-trace, two LSTM layers of 256", "csg", _CSG, _CSG_ALPHA | {"amigo": _AMIGO_AGENT}
    ),
    "monobeast": Preset("TorchBeast's MonoBeast: V-trace, its optimiser and batch", "impala", _MONOBEAST),
    "polybeast": Preset("TorchBeast's PolyBeast: monobeast, with its deep network", "impala", _POLYBEAST),
    "noveld-paper": Preset("NovelD's code: ride-paper, with wider convolutions", "noveld", _NOVELD),
    "amigo-paper": Preset("AMIGo's code: V-trace, convolutions on the whole grid", "amigo", _RIDE | _AMIGO_AGENT),
    "agac-paper": Preset("AGAC's code: PPO in one environment, four stacked views", "agac", _AGAC),
    "rapid-paper": Preset("RAPID's code: PPO in one environment, tanh layers of 64", "rapid", _RAPID),
    "dowham-paper": Preset("DoWhaM's code: ride-paper, with its own β", "dowham", _RIDE | _ON_RIDE["dowham"]),
    "cbet-paper": Preset("C-BET's code: ride-paper, with its own β", "cbet", _RIDE | _ON_RIDE["cbet"]),
    "e3b-paper": Preset("E3B's code for MiniHack, on RIDE's networks", "e3b", _E3B),
}
