"""Generated click sessions in the SR-GNN pickle format."""

import pickle

import numpy as np

ITEM_COUNT = 400


def generate_walks(session_count, seed):
    """Each click is the previous item plus 1 with probability 0.75, or else the session's first item."""
    rng, sessions = np.random.default_rng(seed), []
    for _ in range(session_count):
        sessions.append(clicks := [int(rng.integers(ITEM_COUNT)) + 1])
        for _ in range(rng.integers(2, 6)):
            clicks.append(clicks[-1] % ITEM_COUNT + 1 if rng.random() < 0.75 else clicks[0])
    return sessions


def build_prefix_rows(sessions, min_prefix_length=1):
    rows = [
        (session[:end], session[end])
        for session in sessions
        for end in range(len(session) - 1, min_prefix_length - 1, -1)
    ]
    return tuple(map(list, zip(*rows, strict=True)))


def write_pickles(directory, **files):
    for name, content in files.items():
        (directory / f"{name}.txt").write_bytes(pickle.dumps(content))
    return directory
