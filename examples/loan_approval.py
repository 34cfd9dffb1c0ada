"""Turn the probabilities of rare bad loans into decisions, with reasons for a refusal.

Data: 9,857 loans that Lending Club issued in early 2016 (R package modeldata).
"""

from public_data import load_r_table
from sklearn.metrics import precision_score, recall_score
from sklearn.model_selection import train_test_split

from nearkin import AutoKNNClassifier

loans = load_r_table("modeldata", "lending_club")
status = loans.pop("Class")
past, new, past_status, new_status = train_test_split(loans, status, random_state=0)
model = AutoKNNClassifier().fit(past, past_status)
print(f"{(past_status == 'bad').mean():.0%} of the past loans went bad.", end=" ")
print(f"Expect a ROC AUC of {model.validation_metrics_['roc_auc']:.2f}.\n")

# Hardly any loan is more probably bad than good. But if a bad loan loses what 12 good ones earn,
# refusing pays from a probability of 1 in 13. Changing the costs needs no new fit.
for costs in (None, {"bad": 12}):
    decisions = model.set_params(costs=costs).predict(new)
    recall = recall_score(new_status, decisions, pos_label="bad")
    precision = precision_score(new_status, decisions, pos_label="bad", zero_division=0)
    print(f"costs={costs}: refuses {(decisions == 'bad').mean():.0%} of the loans", end=" ")
    print(f"and catches {recall:.0%} of the bad ones, at a precision of {precision:.0%}.")

# Where both classes remain possible, a person should decide.
sets = model.predict_set(new, coverage=0.9, per_class=True)
bad_coverage = sets[new_status == "bad", model.classes_.tolist().index("bad")].mean()
print(f"\nPer-class sets refer {sets.all(axis=1).mean():.0%} of the loans to a person,", end=" ")
print(f"and keep 'bad' possible for {bad_coverage:.0%} of the bad ones.")

# An application passes one applicant as a dict.
applicant = new[decisions == "bad"].iloc[0].to_dict()
print("\nThe first refusal:\n")
print(model.explain(applicant)[0].to_text(neighbors=5, columns=4))

model.report("loans.html", new, new_status, title="Loan decisions")
print("\nloans.html has the threshold table and the calibration plot.")
