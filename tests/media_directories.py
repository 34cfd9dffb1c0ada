"""Writes small labeled data sets, for the examples, the docs and the benchmark."""

import csv
from pathlib import Path

import numpy as np
from media_files import animate_square, draw_shape, synthesize_chirp, write_audio, write_video

_WORDS_BY_QUEUE = {
    "billing": ["invoice", "refund", "charge", "receipt", "payment"],
    "delivery": ["parcel", "courier", "address", "tracking", "delay"],
}


def _iterate_paths(root, label, count, suffix):
    """Yield paths like `label/person0_3.wav`, of four people."""
    Path(root, label).mkdir(parents=True)
    return (Path(root, label, f"person{index % 4}_{index}{suffix}") for index in range(count))


def write_shape_directory(root, count=16, seed=0):
    rng = np.random.default_rng(seed)
    for label, shape in ("heron", "ellipse"), ("robin", "rectangle"):
        for path in _iterate_paths(root, label, count, ".jpg"):
            draw_shape(shape, "navy", rng).save(path)


def write_chirp_directory(root, count=12, seed=0):
    rng = np.random.default_rng(seed)
    for label, frequencies in ("up", (300, 2000)), ("down", (2000, 300)):
        for path in _iterate_paths(root, label, count, ".wav"):
            write_audio(path, synthesize_chirp(*rng.uniform(0.9, 1.1, 2) * frequencies))


def write_motion_directory(root, count=8):
    rng = np.random.default_rng(0)
    for label, velocity in ("fall", (1.5, 0)), ("rest", (0.2, 0.2)), ("walk", (0, 2)):
        for path in _iterate_paths(root, label, count, ".mp4"):
            write_video(path, animate_square(velocity, start=rng.uniform(20, 28, 2)))


def write_tickets(path, header=("description", "queue"), seed=0):
    rng = np.random.default_rng(seed)
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        for queue in list(_WORDS_BY_QUEUE) * 40:
            words = rng.choice(_WORDS_BY_QUEUE[queue], 4)
            writer.writerow([f"Hello, I am writing about the {', the '.join(words)}", queue])
