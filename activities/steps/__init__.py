"""The activities that the steps dialect compiles to, and the tables and documents behind them."""

from callboard.activities.steps import actions, data, models, oauth_tools

ACTIVITIES = (*data.ACTIVITIES, *actions.ACTIVITIES, *models.ACTIVITIES, *oauth_tools.ACTIVITIES)
