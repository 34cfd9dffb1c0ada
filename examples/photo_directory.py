"""Classify photographs, and write a report that shows each one among its neighbours.

    python examples/photo_directory.py photos/ [facebook/dinov2-small]

Data: your own directory, with one subdirectory per class. The second argument names a pretrained
encoder, which needs `pip install "nearkin[pretrained]"`.
"""

import sys

from sklearn.model_selection import train_test_split

from nearkin import AutoKNNClassifier, read_directory

if len(sys.argv) not in (2, 3):
    sys.exit(__doc__)
X, y = read_directory(sys.argv[1])
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

model = AutoKNNClassifier(encoders=sys.argv[2] if sys.argv[2:] else None).fit(X_train, y_train)
print(f"Accuracy: {model.score(X_test, y_test):.1%}")
model.report("photos.html")
print("Wrote photos.html.")
