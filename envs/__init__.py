"""Tasks: the papers' ids, the compiled MiniGrid engine, and the path for any other Gymnasium environment."""

from collections.abc import Collection

from gymnasium.vector import VectorEnv

from torchbeast_ext.envs.ids import register_paper_ids

__all__ = ["make_vec"]

register_paper_ids()


def make_vec(env_id: str, num_envs: int, view_size: int | None = None, extras: Collection[str] = ()) -> VectorEnv:
    """A Gymnasium vector environment with same-step autoreset, compiled where the engine has the task.

    `reset(seed=s)` gives copy i the level that `minigrid` gives for seed s + i. `extras` adds what the task's world
    shows, such as MiniGrid's "grid" or "panorama", to the observations.
    """
    from torchbeast_ext.envs.factory import EnvFactory  # Numba loads only when it is needed
    from torchbeast_ext.envs.vector import make_vector_env

    return make_vector_env(EnvFactory(env_id, view_size=view_size), num_envs, extras)
