"""Every setting that all methods share, declared once. Each is a flag, a keyword of `train` and a line of meta.json."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from torchbeast_ext.envs.task import Task

Fraction = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
UPSTREAM = (
    "upstream",
    "upstream-deep",
)  # as `policy`: the papers' network for the task, with MonoBeast's or PolyBeast's
ENV_SETTINGS = (
    "env",
    "wrapper",
    "view_size",
    "episodic_life",
    "engine",
    "world",
    "field",
)  # those that `EnvFactory` takes
MAX_ROLLOUT = 2**22  # frames
MAX_CORE = 2**26  # such an LSTM has 2 GB of weights


def unused_where(groups: list[tuple[Any, str, list[str]]]) -> dict[str, str]:
    """From (condition, reason, settings)."""
    return {name: reason for holds, reason, names in groups if holds for name in names}


class Settings(BaseModel):
    """A method subclasses this to add settings, and declares a shared one again to change its default."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    # What to train.
    env: str
    """A Gymnasium id, or module:id to import the module first."""
    model: str = "scout"
    """The method. `list` shows them."""
    preset: str | None = None
    """Take a paper's networks, learner and settings as the defaults. none: the method's own, in a launcher too."""
    plugin: list[str] = []
    """A Python file or module of yours to import first, for what it registers. Repeat it to add more."""
    total_steps: PositiveInt = 1_000_000
    """The budget of frames, rounded up to whole rollouts."""
    stop_at_return: float | None = None
    """Stop once the mean return of 100 recent episodes reaches this."""
    success_return: float | None = None
    """Count an episode with this return or more as a success. The default is the task's own success, if it has one."""
    seed: Seed = 0
    """Seeds the weights, the actions and the levels."""

    # The run folder.
    savedir: str = "~/logs/torchbeast"
    """The parent of the run folder."""
    xpid: str | None = None
    """The run folder's name. The default is made from the time."""
    resume: bool = False
    """Go on from the run's checkpoint, or start afresh if it has none."""
    save_interval: NonNegativeFloat = 1.0
    """Minutes between checkpoints."""
    disable_checkpoint: bool = False
    """Write no model.tar."""
    eval_interval: NonNegativeInt = 0
    """Frames between evaluations on fresh seeds. 0: none."""
    eval_episodes: Annotated[int, Field(ge=1, le=100_000)] = 100
    """Episodes in each of those evaluations."""
    tensorboard: bool = False
    """Also write the log as TensorBoard events, in the run folder."""
    wandb: str | None = None
    """Also send the settings and the log to this Weights & Biases project."""

    # The environments.
    engine: Literal["auto", "compiled", "gymnasium"] = "auto"
    """auto: the compiled engine where it has the task."""
    wrapper: list[str] = []
    """A Gymnasium wrapper, registered or as module:Class. Repeat it to add more, innermost first."""
    world: str | None = None
    """What is known of the task: see `list`. The default is detected. general builds nothing in."""
    field: list[str] = []
    """NAME=KIND reads a field of the observation as symbols, pixels, words, numbers or a choice; or NAME=ignore."""
    normalise_numbers: bool = True
    """Let the built-in networks standardise numbers, by the mean and the deviation of those seen in training."""
    view_size: Annotated[int, Field(ge=3, le=61)] | None = None
    """The side of MiniGrid's view, an odd number. The default is the task's."""
    episodic_life: bool = False
    """In Atari, make each life an episode."""
    ignore_wins: bool = False
    """In training, let a MiniGrid episode go on after a win. Only the first is paid."""
    num_levels: Annotated[int, Field(ge=0, le=2**22)] = 0
    """Train on this many fixed level seeds. 0: a new level every episode."""
    env_seed: NonNegativeInt | None = None
    """The first of those fixed seeds. The default follows from the run's seed."""
    num_envs: Annotated[int, Field(ge=1, le=2**16)] = 32
    """Environments that step together."""
    num_actors: Annotated[int, Field(ge=0, le=1024)] = 0
    """Worker processes that step Gymnasium environments, or with polybeast the servers. 0: this process, or all."""
    unroll_length: Annotated[int, Field(ge=1, le=2**16)] = 32
    """Steps of each environment in one rollout."""
    policy_lag: Annotated[int, Field(ge=0, le=16)] = 0
    """Rollouts by which acting runs ahead of learning. From 1 on, the two overlap on two cores."""
    torch_threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Threads inside each torch operation. The default is 1 for small networks, and the free cores for large."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where the networks run. auto: on a GPU if there is one, the policy is large, and a trial shows it faster."""

    # The policy network.
    policy: str | None = None
    """The policy network. The default suits the observations; so does upstream, among the papers' networks."""
    hidden_size: Annotated[int, Field(ge=1, le=8192)] = 64
    """The width of its dense layers and LSTM. On pixels the default is that of the Atari network."""
    use_lstm: bool = False
    """Give it a recurrent core."""
    lstm_layers: Annotated[int, Field(ge=1, le=8)] = 1
    """The layers of that core."""
    bfloat16: bool = False
    """Let that core multiply in bfloat16, on a CPU that is faster at it. Weights and cells stay in float32."""
    num_input_frames: Annotated[int, Field(ge=1, le=64)] = 1
    """How many of the episode's latest frames it reads."""
    use_fullobs_policy: bool = False
    """Let it read MiniGrid's whole grid."""
    explorer: str | None = None
    """A run with the same policy settings. Its policy is frozen, and its logits are added to the new one's."""

    # Learning.
    learner: Literal["ppo", "vtrace"] = "ppo"
    """The rule that updates the policy."""
    batch_size: PositiveInt = 16
    """A rollout is cut into equal minibatches, each with the steps of this many environments at most."""
    minibatches: Annotated[int, Field(ge=1, le=1024)] = 1
    """Without an LSTM, PPO splits that again, into this many steps."""
    epochs: Annotated[int, Field(ge=1, le=1000)] = 2
    """Passes over each rollout."""
    discounting: Fraction = 0.99
    """The discount γ."""
    bootstrap_timeouts: bool | None = None
    """Add the value of the last observation at a time-out. The default is on, except in MiniGrid."""
    reward_clipping: Literal["abs_one", "scale", "none"] = "scale"
    """For the sum of reward and bonus. abs_one: clip it to [−1, 1]. scale: shrink it where returns are above 1."""
    entropy_cost: NonNegativeFloat = 0.015
    """The weight of the entropy term."""
    baseline_cost: NonNegativeFloat = 0.5
    """The weight of the value term, ½·error²."""
    loss_reduction: Literal["mean", "sum_time", "sum"] = "mean"
    """sum_time: sum over time and average over the batch, as RIDE does. sum: over both, as TorchBeast does."""
    clip_range: PositiveFloat = 0.2
    """PPO's clip on the probability ratio."""
    clip_values: bool = False
    """PPO also clips the change of each value."""
    gae_lambda: Fraction = 0.95
    """PPO's λ."""
    fade: bool = False
    """Scale the bonus and self-imitation by 1 − the recent success, so that a solved task keeps its own reward."""
    imitation_cost: NonNegativeFloat = 0.0
    """The weight of self-imitation, which clones the latest wins with their loops cut out."""
    optimizer: Literal["adam", "rmsprop"] = "adam"
    """The optimiser."""
    learning_rate: PositiveFloat = 2e-3
    """The rate at the start."""
    lr_horizon: NonNegativeInt = 0
    """Frames over which the policy's rate falls linearly to zero. 0: it stays constant."""
    alpha: Annotated[float, Field(ge=0, lt=1)] = 0.99
    """RMSprop's decay."""
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """RMSprop's momentum."""
    epsilon: PositiveFloat = 1e-5
    """The optimiser's ε."""
    grad_norm_clipping: PositiveFloat = 0.5
    """The largest gradient norm of each network."""

    @field_validator("xpid")
    @classmethod
    def _is_one_name(cls, xpid: str | None) -> str | None:
        if xpid is not None and (xpid in ("", ".", "..") or set(xpid) & set("/\\\0")):
            raise ValueError("must be a plain folder name")
        return xpid

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.batch_size > self.num_envs:
            raise ValueError(f"batch_size ({self.batch_size}) is more than num_envs ({self.num_envs})")
        if self.frames_per_rollout > MAX_ROLLOUT:
            raise ValueError(f"num_envs × unroll_length is more than the limit of {MAX_ROLLOUT:,} frames")
        if 0 < self.lr_horizon < self.total_steps:
            raise ValueError(f"the learning rate would be zero from lr_horizon ({self.lr_horizon:,}) to total_steps")
        if self.minibatches > self.unroll_length:
            raise ValueError(f"minibatches ({self.minibatches}) is more than unroll_length ({self.unroll_length})")
        if self.use_lstm and self.hidden_size**2 * self.lstm_layers > MAX_CORE:
            raise ValueError(f"hidden_size² × lstm_layers is more than the limit of {MAX_CORE:,}")
        if self.env_seed is not None and not self.num_levels:
            raise ValueError("env_seed needs num_levels")
        return self

    def for_task(self, task: Task) -> dict[str, object]:
        """Values for the settings whose default depends on the kind of environment."""
        upstream, pixels = self.policy in UPSTREAM, "resnet" if self.policy == "upstream-deep" else "pixels"
        cells = "grid" if upstream else "cells"
        planes = "grid" if upstream else "fields"
        kinds = {
            "view": cells,
            "cells": cells,
            "planes": planes,
            "symbols": planes,
            "image": pixels,
            "vector": "vector",
        }
        suited = kinds.get(task.kind, "fields")
        if self.use_fullobs_policy:
            suited = "whole" if upstream else "centred"
        return {
            "policy": suited if upstream or self.policy is None else self.policy,
            "bootstrap_timeouts": not task.is_minigrid if self.bootstrap_timeouts is None else self.bootstrap_timeouts,
        }

    def unused(self, task: Task) -> dict[str, str]:
        """The settings that the others, or the task, leave without effect, each with the reason."""
        groups = [
            (self.learner != "ppo", "it is PPO's", ["clip_range", "clip_values", "gae_lambda", "minibatches"]),
            (self.use_lstm, "an LSTM learns from whole sequences", ["minibatches"]),
            (not self.use_lstm, "it needs --use_lstm", ["lstm_layers", "bfloat16"]),
            (self.optimizer != "rmsprop", "it is RMSprop's", ["alpha", "momentum"]),
            (not self.eval_interval, "it needs --eval_interval", ["eval_episodes"]),
            (self.disable_checkpoint, "no checkpoint is written", ["save_interval"]),
            (self.engine == "compiled", "the compiled engine steps all the environments at once", ["num_actors"]),
            (not self.imitation_cost, "the method has no bonus and no self-imitation", ["fade"]),
            (not task.has_numbers, "the observations hold no numbers", ["normalise_numbers"]),
        ]
        return unused_where(groups)

    def learning_rate_at(self, frames: int) -> float:
        """For the update that follows `frames` frames."""
        return self.learning_rate * (max(1 - frames / self.lr_horizon, 0) if self.lr_horizon else 1)

    @property
    def frames_per_rollout(self) -> int:
        return self.num_envs * self.unroll_length
