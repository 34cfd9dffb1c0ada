"""Draws a table of loans, with the mix of columns that an analyst's file has."""

import numpy as np
import pandas as pd

ID, TARGET = "loan_id", "status"

# Each level's frequency, and what it adds to the log odds of a default.
_LEVELS = {
    "home": {"mortgage": (0.48, -0.2), "rent": (0.4, 0.3), "own": (0.12, -0.1)},
    "purpose": {
        "debt consolidation": (0.45, 0.1),
        "credit card": (0.22, -0.1),
        "home improvement": (0.1, -0.2),
        "car": (0.08, -0.3),
        "medical": (0.06, 0.2),
        "small business": (0.05, 0.9),
        "holiday": (0.04, 0.3),
    },
    "region": dict.fromkeys(["north", "south", "east", "west", "centre"], (0.2, 0.0)),
    "verified": {"yes": (0.6, -0.2), "no": (0.4, 0.2)},
}


def make_loans(rows: int, seed: int) -> pd.DataFrame:
    """Return an id, eight numeric columns (two with NaN), four text columns, and the target."""
    random = np.random.default_rng(seed)
    age = 21 + random.gamma(4, 5, rows).astype(int)
    income = np.exp(10.4 + 0.012 * age + 0.5 * random.standard_normal(rows)).round()
    amount = 25 * np.ceil(income * random.beta(2, 7, rows) / 25)
    term = random.choice([24, 36, 60], rows, p=[0.15, 0.55, 0.3])
    score = (660 + age + 50 * random.standard_normal(rows)).clip(300, 850).round()
    rate = (12 - (score - 700) / 18 + term / 30 + random.normal(0, 1.5, rows)).clip(3).round(2)
    debt = random.beta(3, 9, rows).round(3)
    employed = np.floor((age - 20) * random.beta(1.2, 3, rows))
    odds = (700 - score) / 45 + 4 * amount / income + 14 * (debt - 0.2).clip(0) ** 1.5
    odds += (term == 60) * (rate - 12) / 6 + 0.7 * (employed < 2) - 2.6
    columns = {
        ID: np.strings.add(f"L{seed}-", np.arange(rows).astype(str)),
        "age": age,
        "income": pd.Series(income, dtype="Int64").mask(random.random(rows) < 0.03),
        "amount": amount.astype(int),
        "term": term,
        "rate": rate,
        "credit_score": score.astype(int),
        "debt_ratio": debt,
        "years_employed": pd.Series(employed, dtype="Int64").mask(random.random(rows) < 0.07),
    }
    for name, levels in _LEVELS.items():
        frequencies, effects = np.array(list(levels.values())).T
        codes = random.choice(len(levels), rows, p=frequencies)
        columns[name], odds = pd.Categorical.from_codes(codes, list(levels)), odds + effects[codes]
    defaulted = odds + random.logistic(size=rows) > 0
    return pd.DataFrame({**columns, TARGET: np.where(defaulted, "default", "repaid")})
