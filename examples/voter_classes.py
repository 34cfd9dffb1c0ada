"""Predict how people meant to vote, see which answers are informative, and write a report.

Data: a survey before Chile's plebiscite of 1988, by FLACSO/Chile (R package carData).
"""

import numpy as np
from public_data import load_r_table
from sklearn.metrics import classification_report
from sklearn.model_selection import train_test_split

from nearkin import AutoKNNClassifier

people = load_r_table("carData", "Chile").dropna(subset="vote")
votes = people.pop("vote").map({"Y": "yes", "N": "no", "U": "undecided", "A": "abstain"})
train, test, train_votes, test_votes = train_test_split(people, votes, random_state=0)

# Primary, secondary and post-secondary schooling have an order that their letters do not show.
model = AutoKNNClassifier(roles={"education": ["P", "S", "PS"]}).fit(train, train_votes)
print(f"Expected accuracy: {model.validation_score_:.0%}, with k = {model.k_}.")
print(classification_report(test_votes, model.predict(test), zero_division=0))

print("Importance:")
for index in np.argsort(-model.feature_importances_):
    print(f"  {model.feature_names_in_[index]:12}{model.feature_importances_[index]:4.0%}")

model.report("voters.html", title="Voting intentions in Chile, 1988")
print("\nWrote voters.html. Open it in a browser.")
