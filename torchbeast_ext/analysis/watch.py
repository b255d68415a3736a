"""Records episodes as a GIF."""

import io
import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from torchbeast_ext.analysis.attention import Gaze
from torchbeast_ext.analysis.episodes import Episode
from torchbeast_ext.analysis.episodes import episodes as play
from torchbeast_ext.errors import UsageError
from torchbeast_ext.runtime import threads
from torchbeast_ext.runtime.trained import TrainedAgent
from torchbeast_ext.saving.files import write_atomically
from torchbeast_ext.system.notices import log

WIDTH = 400  # pixels, at least
CAPTION_HEIGHT, GAP = 52, 8
STEP_MS, PAUSE_MS = 160, 900
MAX_FRAMES = 2000


def watch(
    agent: TrainedAgent,
    out: str | os.PathLike[str],
    episodes: int = 3,
    seed: int = 0,
    env: str | None = None,
    greedy: bool = False,
    subgoals: Sequence[str] = (),
) -> Path:
    """Write a GIF of MAX_FRAMES at most. It pauses at each new sub-goal, and at the end of each episode."""
    path = Path(out).expanduser()
    if path.suffix.lower() != ".gif":
        raise UsageError(f"the output must be a .gif file, not {path}")
    frames: list[tuple[Image.Image, int]] = []
    with threads.torch_threads(1), closing(Gaze(agent.agent.actor.policy)) as gaze:
        for number, episode in enumerate(play(agent, episodes, seed, env, greedy, subgoals, "rgb_array"), 1):
            while not episode.over and len(frames) < MAX_FRAMES - 1:
                pause = episode.choosing
                episode.decide()
                frames.append((_draw(episode, number, gaze), PAUSE_MS if pause else STEP_MS))
                episode.advance()
            frames.append((_draw(episode, number, gaze), PAUSE_MS))
            if len(frames) >= MAX_FRAMES:
                log.info("The GIF stops at its limit of %d frames, in episode %d.", MAX_FRAMES, number)
                break
    images, durations = zip(*frames, strict=True)
    buffer = io.BytesIO()
    images[0].save(buffer, "GIF", save_all=True, append_images=images[1:], duration=durations, loop=0)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, buffer.getbuffer())
    return path


def _draw(episode: Episode, number: int, gaze: Gaze) -> Image.Image:
    """The scene, and any attention beside it, over a caption."""
    if not isinstance(pixels := episode.world.draw(), np.ndarray):
        raise UsageError("this environment does not draw itself: it needs the render mode rgb_array")
    scene = Image.fromarray(pixels)
    if (zoom := round(WIDTH / scene.width)) > 1:
        scene = scene.resize((zoom * scene.width, zoom * scene.height), Image.Resampling.NEAREST)
    if panel := gaze.draw(scene.height):
        both = Image.new("RGB", (scene.width + GAP + panel.width, scene.height), "white")
        both.paste(scene)
        both.paste(panel, (scene.width + GAP, 0))
        scene = both
    image = Image.new("RGB", (max(scene.width, WIDTH), scene.height + CAPTION_HEIGHT), "white")
    image.paste(scene, ((image.width - scene.width) // 2, 0))
    status = f"Episode {number}, step {episode.steps}" + f", return {episode.total_reward:.2f}" * episode.over
    canvas = ImageDraw.Draw(image)
    canvas.text((8, scene.height + 4), status, "dimgray", ImageFont.load_default(14))
    if episode.subgoals:
        latest = episode.subgoals[-1]
        canvas.text(
            (8, scene.height + 24), latest.text + " (imposed)" * latest.imposed, "black", ImageFont.load_default(17)
        )
    return image.quantize(128, Image.Quantize.FASTOCTREE)
