"""Recognise actions in video clips, and teach the model one more from three clips.

    python examples/video_actions.py actions/

Data: your own clips, with a subdirectory of at least six for each of three or more actions. It
needs `pip install "nearkin[media]"`.
"""

import sys

import numpy as np
from sklearn.model_selection import train_test_split

from nearkin import AutoKNNClassifier, read_directory

if len(sys.argv) != 2:
    sys.exit(__doc__)
X, y = read_directory(sys.argv[1])
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
new_action = y[-1]
is_known = y_train != new_action

model = AutoKNNClassifier().fit(X_train[is_known], y_train[is_known])
examples = np.flatnonzero(~is_known)[:3]
model.partial_fit(X_train[examples], y_train[examples])
is_correct = model.predict(X_test) == y_test
print(f"Accuracy: {is_correct.mean():.1%}")
print(f"On the new action, {new_action}: {is_correct[y_test == new_action].mean():.1%}")
