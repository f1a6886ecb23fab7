"""The activities that the steps dialect compiles to, and the tables and documents behind them."""

from callboard.activities.steps import data

ACTIVITIES = data.ACTIVITIES
