"""Nothing but topology may tell an answer. VPRIM_ALL_LEVELS=1 runs these on every level, which takes minutes."""

import os

import cv2
import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GroupKFold, cross_val_predict

from tasks.helpers import task_of
from vprim.tasks.maze import carve, graph, puzzle

COUNT = 4000
OPTIONS = {} if os.environ.get("VPRIM_ALL_LEVELS") else {"levels": ["easy"], "side": 384}


def surface(sample):
    grey = cv2.imdecode(np.frombuffer(sample.images[0], np.uint8), cv2.IMREAD_REDUCED_GRAYSCALE_2).astype(np.int16)
    inked = abs(grey - int(np.median(grey[::8, ::8]))) > 45
    return [*grey.shape, inked.sum(), inked.mean()]


def placed(start, end):
    across, down = end[0] - start[0], end[1] - start[1]
    return [*start, *end, abs(across), abs(down), np.hypot(across, down)]


def chances(texts, features, truths, groups):
    """Each row's probability, from a classifier that never saw its group."""
    words = CountVectorizer(token_pattern=r"\S+", max_features=120).fit_transform(texts).toarray()
    classifier = HistGradientBoostingClassifier(max_iter=50, early_stopping=False, random_state=0)
    rows = np.hstack([words, features])
    return cross_val_predict(classifier, rows, truths, groups=groups, cv=GroupKFold(4), method="predict_proba")[:, 1]


def maze_accuracy(count):
    task, rows = task_of("maze", **OPTIONS), []
    for index in range(count):
        sample = task.generate(0, index)
        maze = sample.truth
        walls = [len(maze.centres), len(maze.passages), len(maze.centres) - len(maze.passages)]
        features = walls + surface(sample) + placed(maze.centres[maze.start], maze.centres[maze.goal])
        rows.append((sample.prompt, features, sample.answer == "True"))
    texts, features, truths = zip(*rows, strict=True)
    accuracy = np.mean((chances(texts, features, truths, np.arange(count) // 2) > 0.5) == truths)
    print(f"{count} mazes: {accuracy:.3f}")
    return accuracy


def test_a_classifier_cannot_tell_which_mazes_are_solvable():
    assert abs(maze_accuracy(COUNT) - 0.5) < 0.03


def test_it_catches_mazes_that_are_made_unsolvable_by_only_adding_walls(monkeypatch):
    def naive(rng, lattice, algorithm, solvable, pool, apart):
        tree, goal = carve.spanning_tree(rng, lattice, algorithm), len(lattice.centres) - 1
        neighbours = graph.neighbours_of(tree)
        path = graph.path_to_origin(goal, graph.distances_from(0, neighbours), neighbours)
        cut = set() if solvable else {graph.edge(*path[len(path) // 2 - 1 :][:2])}
        return sorted(tree - cut), 0, goal

    monkeypatch.setattr(puzzle, "carve", naive)
    monkeypatch.setattr("vprim.tasks.maze.narration._steps", lambda *_: ())
    assert maze_accuracy(400) > 0.9


def test_a_classifier_cannot_tell_where_a_line_ends():
    task, rows = task_of("tracing", **OPTIONS), []
    for index in range(COUNT):
        sample = task.generate(0, index)
        shared, ends = surface(sample), sample.truth.ends
        for label, end in ends.items():
            features = [*shared, len(ends), *placed(sample.truth.waypoints[0], end)]
            rows.append((f"{sample.prompt} end={label}", features, label == sample.answer, index))
    texts, features, truths, groups = map(np.array, zip(*rows, strict=True))
    by_question = np.split(np.arange(len(rows)), np.flatnonzero(np.diff(groups)) + 1)
    likely = chances(texts, features, truths, groups)
    accuracy = np.mean([truths[ends[likely[ends].argmax()]] for ends in by_question])
    chance = np.mean([1 / len(ends) for ends in by_question])
    print(f"{COUNT} tangles: {accuracy:.3f}, chance {chance:.3f}")
    assert abs(accuracy - chance) < 0.03
