"""Value this year's houses from earlier sales: a price range, its reasons, and comparable sales.

Data: 2,930 sales in Ames, Iowa, from Dean De Cock, Journal of Statistics Education 19(3), 2011
(R package modeldata).
"""

import numpy as np
import pandas as pd
from public_data import load_r_table

from nearkin import AutoKNNRegressor

houses = load_r_table("modeldata", "ames")
sale_months = {"year": houses.pop("Year_Sold"), "month": houses.pop("Mo_Sold"), "day": 1}
houses["Sold"] = pd.to_datetime(pd.DataFrame(sale_months))
# These describe the sale, so they are not known when a house is valued.
houses = houses.drop(columns=["Sale_Type", "Sale_Condition"])
past, new = houses[houses["Sold"] < "2010"], houses[houses["Sold"] >= "2010"]

# With `time`, validation predicts later sales from earlier ones, as a valuer has to.
model = AutoKNNRegressor().fit(past.drop(columns="Sale_Price"), past["Sale_Price"], time="Sold")
prices = new["Sale_Price"].to_numpy()
print(f"Expected R²: {model.validation_score_:.2f}.", end=" ")
print(f"R² on the {len(new)} sales of 2010: {model.score(new, prices):.2f}.")
print(f"The median error is {np.median(abs(model.predict(new) / prices - 1)):.1%} of the price.")

low, high = model.predict_interval(new, coverage=0.9).T
covered = np.mean((low <= prices) & (prices <= high))
print(f"Intervals that should hold 90% of the prices hold {covered:.0%}.")

house = new.iloc[0].to_dict()
valuation = model.explain(house)[0]
cautious, optimistic = model.predict_quantiles(house, [0.1, 0.9])[0]
print(f"\nThe first house is valued at ${valuation.prediction:,.0f}, and sold for ${prices[0]:,}.")
print(f"Nine in ten such houses fetch over ${cautious:,.0f}, and one over ${optimistic:,.0f}.")

print(f"\nThe average house is valued at ${valuation.reference:,.0f}. This one differs by:")
effects = list(valuation.contributions.items())
for column, effect in effects[:5]:
    print(f"  {effect:+9,.0f}  {column}: {house[column]}")
print(f"  {sum(effect for _, effect in effects[5:]):+9,.0f}  all other columns")

# `nearkin explain houses.knn listings.csv -o comps.xlsx` writes such a table for every house.
comparables = past.iloc[valuation.rows][["Sold", "Neighborhood", "Gr_Liv_Area", "Sale_Price"]]
comparables["Weight"] = valuation.weights.round(3)
if model.trend_:
    comparables["Adjusted_Price"] = valuation.adjusted_targets.round().astype(int)
print(f"\nThe nearest of the {len(comparables)} sales behind the value:")
print(comparables.head().to_string(index=False))
model.save("houses.knn")
