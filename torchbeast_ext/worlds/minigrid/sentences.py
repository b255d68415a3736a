"""Sub-goals in plain words. A sentence names a colour or a door's state only if the sub-goal does."""

from torchbeast_ext.envs import codes
from torchbeast_ext.worlds.minigrid.subgoals import AHEAD, ANY, CARRIED, HAND, SubgoalSpace

NOUNS = [
    "an unseen cell",
    "an empty cell",
    "a wall",
    "a floor tile",
    "door",
    "key",
    "ball",
    "box",
    "goal",
    "lava",
    "an agent",
]
COLOURS = ["red", "green", "blue", "purple", "yellow", "grey"]
STATES = ["open", "closed", "locked"]


def sentences(space: SubgoalSpace, has_goal_tile: bool) -> list[str]:
    """One for each sub-goal, all different."""
    texts = [_sentence(space, index) for index in range(len(space))]
    texts[space.main] = "go to the goal" if has_goal_tile else "finish the task"
    return texts


def _sentence(space: SubgoalSpace, index: int) -> str:
    kind, x, y, colour, state = space.table[index].tolist()
    if state == codes.OPEN:
        return f"open {_phrase(kind, colour, ANY)}"
    thing = _phrase(kind, colour, state)
    if space.zone[index] == HAND:
        return "put down what is held" if kind == codes.EMPTY else f"{'pick up' if kind in CARRIED else 'hold'} {thing}"
    if space.zone[index] == AHEAD:
        return f"go to {thing}" if kind in (codes.DOOR, *CARRIED) else f"face {thing}"
    ahead, right = space.view_size - 1 - y, x - space.view_size // 2
    offsets = [f"{ahead} ahead"] * (ahead > 0) + [f"{abs(right)} to the {'right' if right > 0 else 'left'}"] * (
        right != 0
    )
    return f"have {thing} {' and '.join(offsets)}"


def _phrase(kind: int, colour: int, state: int) -> str:
    if " " in NOUNS[kind]:
        return NOUNS[kind]
    adjectives = [words[code] for words, code in ((STATES, state), (COLOURS, colour)) if code != ANY]
    return " ".join(["the", *adjectives, NOUNS[kind]])
