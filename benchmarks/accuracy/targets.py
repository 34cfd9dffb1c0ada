"""A bound that nearkin aims to meet."""

from typing import NamedTuple


class Target(NamedTuple):
    """A lower bound on a measurement, or with `at_most` an upper bound."""

    bound: float
    at_most: bool = False

    def format_status(self, value: float) -> str:
        """State the bound, and whether the unrounded value meets it."""
        met = value <= self.bound if self.at_most else value >= self.bound
        return f"{'≤' if self.at_most else '≥'} {self.bound:g}, {'met' if met else '**missed**'}"
