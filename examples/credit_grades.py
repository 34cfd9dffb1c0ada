"""Predict a loan's grade, from A to G, and list the grades that cannot be ruled out.

Data: 10,000 loans made through Lending Club (R package openintro).
"""

import numpy as np
from public_data import load_r_table
from sklearn.model_selection import train_test_split

from nearkin import AutoKNNClassifier

loans = load_r_table("openintro", "loans_full_schema")
grades = loans.pop("grade")
train, test, train_grades, test_grades = train_test_split(loans, grades, random_state=0)

# These follow from the grade, or are known only later. A model that used them would look
# excellent here and be useless for a new application.
leaking_columns = ["sub_grade", "interest_rate", "installment", "loan_status", "balance"]
leaking_columns += [name for name in loans if name.startswith("paid_")]
model = AutoKNNClassifier(roles=dict.fromkeys(leaking_columns, "ignored")).fit(train, train_grades)

grade_errors = np.abs(
    [ord(a) - ord(b) for a, b in zip(model.predict(test), test_grades, strict=True)]
)
print(f"Right grade: {np.mean(grade_errors == 0):.0%}. Guessing gets {model.baseline_score_:.0%}.")
print(f"At most one grade off: {np.mean(grade_errors <= 1):.0%}.")

sets = model.predict_set(test, coverage=0.9)
covered = sets[test_grades.to_numpy()[:, None] == model.classes_].sum() / len(test)
print(f"\nSets that should hold the true grade for 90% of loans do so for {covered:.0%}:")
for possible, grade in zip(sets[:5], test_grades, strict=False):
    print(f"  {' or '.join(model.classes_[possible])}, and it was {grade}")
