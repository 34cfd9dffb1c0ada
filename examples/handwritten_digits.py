"""Read handwritten digits by changing one import, then find labels that were entered wrongly.

Data: 1,797 images of 8 x 8 pixels, by E. Alpaydin and C. Kaynak (shipped with scikit-learn).
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from nearkin import KNeighborsClassifier  # was: from sklearn.neighbors import ...

X_train, X_test, y_train, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
model = KNeighborsClassifier(n_neighbors=3).fit(X_train, y_train)
print(f"Accuracy: {model.score(X_test, y_test):.1%}")

corrupted = np.random.default_rng(0).choice(len(y_train), 20, replace=False)
y_train[corrupted] = (y_train[corrupted] + 1) % 10
audit = model.fit(X_train, y_train).audit()
worst = np.argsort(-audit["label_doubt"])[:20]
detected_count = np.isin(audit["row"][worst], corrupted).sum()
print(f"\nWith 20 labels made wrong, the audit's 20 worst rows hold {detected_count} of them:")
for index in worst[:5]:
    row, label, suggested = audit["row"][index], audit["target"][index], audit["suggested"][index]
    print(f"  row {row} is labelled {label} and looks like {suggested}")
