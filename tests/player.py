"""A scripted player of the real `minigrid`, which reads the whole map, so that tests reach what random play cannot."""

from collections import deque

from minigrid.core.actions import Actions

STEPS = [(1, 0), (0, 1), (-1, 0), (0, -1)]


def scripted_action(env, rng):
    """Finish if possible. Otherwise open a door, fetch a useful key, open a box or move a ball."""
    env = env.unwrapped
    held, target = env.carrying, getattr(env, "obj", None)
    locked = {cell.color for cell in env.grid.grid if cell and cell.type == "door" and cell.is_locked}
    faced = facing_moves(env)

    def nearest(wanted, action):
        for position, move in faced.items():
            if wanted(env.grid.get(*position), position):
                return action if move is None else move
        return None

    def is_a(kind, test=lambda cell: True):
        return lambda cell, _: cell is not None and cell.type == kind and test(cell)

    def by_shut_door(position):
        around = (env.grid.get(position[0] + dx, position[1] + dy) for dx, dy in STEPS)
        return any(cell and cell.type == "door" and not cell.is_open for cell in around)

    def can_open(door):
        return not door.is_open and (not door.is_locked or (held and held.type == "key" and held.color == door.color))

    in_reach = {cell.color for p in faced if (cell := env.grid.get(*p)) and cell.type == "door" and cell.is_locked}
    fetch = [
        nearest(lambda cell, _: cell is not None and cell is target, Actions.pickup),
        nearest(lambda cell, p: cell and cell.type in ("ball", "key") and by_shut_door(p), Actions.pickup),
        nearest(is_a("key", lambda key: key.color in (in_reach or locked)), Actions.pickup),
    ]
    if held and any(choice is not None for choice in fetch):
        fetch = [nearest(lambda cell, p: cell is None and not by_shut_door(p) and rng.random() < 0.5, Actions.drop)]
    choices = [
        nearest(is_a("goal"), Actions.forward),
        nearest(is_a("door", can_open), Actions.toggle),
        nearest(is_a("box", lambda box: box is not target), Actions.toggle),
        *fetch,
    ]
    return next((int(choice) for choice in choices if choice is not None), int(rng.integers(env.action_space.n)))


def facing_moves(env):
    """For each cell that the agent can come to face, nearest first: its first move there, or None if it faces it."""
    start = (int(env.agent_pos[0]), int(env.agent_pos[1]), int(env.agent_dir))
    first_moves, queue, faced = {start: None}, deque([start]), {}
    while queue:
        x, y, direction = pose = queue.popleft()
        front = (x + STEPS[direction][0], y + STEPS[direction][1])
        faced.setdefault(front, first_moves[pose])
        moves = {Actions.left: (x, y, (direction - 1) % 4), Actions.right: (x, y, (direction + 1) % 4)}
        cell = env.grid.get(*front)
        if cell is None or (cell.type == "door" and cell.is_open):
            moves[Actions.forward] = (*front, direction)
        for move, reached in moves.items():
            if reached not in first_moves:
                first_moves[reached] = move if pose == start else first_moves[pose]
                queue.append(reached)
    return faced
