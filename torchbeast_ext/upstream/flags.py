"""What a command line that was written for TorchBeast or RIDE means here."""

from collections.abc import Mapping
from typing import Any

from torchbeast_ext.config.presets import PRESETS
from torchbeast_ext.config.registry import METHOD_ALIASES

# Flags that change nothing here, or nothing for a method that lacks them, and why.
IDLE_FLAGS = {
    **dict.fromkeys(["num_buffers", "num_learner_threads", "num_threads"], "one loop makes and uses each rollout"),
    **dict.fromkeys(["num_inference_threads", "max_learner_queue_size"], "one loop makes and uses each rollout"),
    **dict.fromkeys(["run_id", "checkpoint_num_frames", "queue_timeout"], "RIDE does not read it either"),
    **dict.fromkeys(
        ["intrinsic_reward_coef", "forward_loss_coef", "inverse_loss_coef", "rnd_loss_coef"],
        "the method has no such term",
    ),
}
IDLE_SWITCHES = dict.fromkeys(["no_reward", "use_fullobs_intrinsic"], "the method has no such bonus")

MONOBEAST_DEFAULTS = {"preset": "monobeast", "env": "PongNoFrameskip-v4"}
RIDE_MODELS = {"vanilla", "count", "curiosity", "icm", "rnd", "ride", "no-episodic-counts", "only-episodic-counts"}
RIDE_FLAGS = (  # MonoBeast has none of these
    *("--total_frames", "--max_grad_norm", "--intrinsic_reward_coef"),
    *("--num_input_frames", "--use_fullobs_policy", "--use_fullobs_intrinsic"),
)
RIDE_DEFAULTS = {
    "preset": "ride-paper",
    "model": "impala",
    "env": "MiniGrid-ObstructedMaze-2Dlh-v0",
    "total_steps": 100_000_000,
    "entropy_cost": 0.001,
    "intrinsic_reward_coef": 0.5,
    "savedir": "../",
}
PAPER_TASKS = {"oneride": "MiniGrid-MultiRoom-N2-S4-v0", "csg": "MiniGrid-DoorKey-Rand-5x5-v0"}
PAPER_PRESETS = {preset.model: name for name, preset in PRESETS.items()}
PAPER_PRESETS |= {"one-adversarial-ride": "thesis", "timed-oneride": "thesis"}


def upstream_defaults(choice: Mapping[str, Any], flags: set[str], own: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults of the program that the command line was written for: `own` are the launcher's namesake's."""
    model = choice.get("model")
    if "preset" in choice:
        return {}
    if model in RIDE_MODELS or (model is None and flags.intersection(RIDE_FLAGS)):
        has_bonus = model not in (None, "vanilla")
        return {name: value for name, value in RIDE_DEFAULTS.items() if has_bonus or name != "intrinsic_reward_coef"}
    if model in (None, "impala"):
        return dict(own)
    if preset := PAPER_PRESETS.get(METHOD_ALIASES.get(model, model)):
        return {"preset": preset} | ({"env": PAPER_TASKS[model]} if model in PAPER_TASKS else {})
    return {}  # a method that has no paper keeps its own settings
