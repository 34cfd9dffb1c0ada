"""Diagnose a machine from two vibration sensors, whose recordings differ in length.

Data: generated.
"""

import numpy as np

from nearkin import AutoKNNClassifier

rng = np.random.default_rng(0)


def record_machine(state):
    """Return an array of 2 channels x 100 to 200 steps."""
    phases = rng.uniform(0.25, 0.35) * np.arange(rng.integers(100, 200)) + rng.uniform(0, 7)
    channels = np.stack([np.sin(phases), np.cos(phases)])
    if state == "loose":
        channels += 0.4 * np.sin(3 * phases)
    elif state == "chipped":
        channels[:, rng.integers(20) :: 20] += 1.5
    return channels + rng.normal(0, 0.3, channels.shape)


states = rng.choice(["healthy", "loose", "chipped"], 200)
recordings = list(map(record_machine, states))

model = AutoKNNClassifier(roles={0: "series"}).fit(recordings[:120], states[:120])
print(f"Accuracy: {model.score(recordings[120:], states[120:]):.1%}")
is_possible = model.predict_set(recordings[-1:], 0.95)[0]
print(f"The last machine is {states[-1]}. Possible:", *model.classes_[is_possible])
