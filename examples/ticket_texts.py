"""Route support tickets by their text, and see which earlier tickets decide.

    python examples/ticket_texts.py tickets.csv queue

Data: your own table, with a column of free text and any others.
"""

import sys

import pandas as pd
from sklearn.model_selection import train_test_split

from nearkin import AutoKNNClassifier

if len(sys.argv) != 3:
    sys.exit(__doc__)
tickets, target = pd.read_csv(sys.argv[1]), sys.argv[2]
labels = tickets.pop(target)
X_train, X_test, y_train, y_test = train_test_split(tickets, labels, random_state=0)

model = AutoKNNClassifier().fit(X_train, y_train)  # Text columns are recognised.
print(f"Accuracy: {model.score(X_test, y_test):.1%}")
print(model.explain(X_test[:1])[0].to_text(neighbors=5))
