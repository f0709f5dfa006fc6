"""Worlds with a known truth. Their logs are plain DataFrames."""

from selbias.simulate.bandit_world import POLICIES, BanditRun, bandit
from selbias.simulate.experiment import ExperimentRun, experiment
from selbias.simulate.grading import DELIGHTED, STARS, THUMBS
from selbias.simulate.impressions import ImpressionsRun, impressions
from selbias.simulate.market import SERVERS, MarketRun, marketplace
from selbias.simulate.orders import OrdersRun, orders
from selbias.simulate.panel import PanelRun, panel
from selbias.simulate.scenarios import SCENARIOS, Scenario
from selbias.simulate.tastes import Bernoulli, Gumbel, Normal

__all__ = [
    "DELIGHTED",
    "POLICIES",
    "SCENARIOS",
    "SERVERS",
    "STARS",
    "THUMBS",
    "BanditRun",
    "Bernoulli",
    "ExperimentRun",
    "Gumbel",
    "ImpressionsRun",
    "MarketRun",
    "Normal",
    "OrdersRun",
    "PanelRun",
    "Scenario",
    "bandit",
    "experiment",
    "impressions",
    "marketplace",
    "orders",
    "panel",
]
