"""Recognise spoken words, and estimate the accuracy on a speaker whom the model has not heard.

    python examples/spoken_words.py words/

Data: your own recordings as WORD/SPEAKER_TAKE.wav. It needs `pip install "nearkin[media]"`.
"""

import sys
from pathlib import Path

import numpy as np

from nearkin import AutoKNNClassifier, read_directory

if len(sys.argv) != 2:
    sys.exit(__doc__)
X, y = read_directory(sys.argv[1])
speakers = np.array([Path(file).name.partition("_")[0] for file in X])
is_new = speakers == speakers[-1]

# With `groups`, no speaker's recordings validate each other.
model = AutoKNNClassifier().fit(X[~is_new], y[~is_new], groups=speakers[~is_new])
print(f"Expected for a new speaker: {model.validation_score_:.1%}")
print(f"Accuracy: {model.score(X[is_new], y[is_new]):.1%} for {speakers[-1]}")
