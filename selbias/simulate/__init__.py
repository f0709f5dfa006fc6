"""Two worlds with a known truth. Their logs are plain DataFrames."""

from selbias.simulate.bandit_world import POLICIES, BanditRun, bandit
from selbias.simulate.market import SERVERS, MarketRun, marketplace
from selbias.simulate.panel import PanelRun, panel
from selbias.simulate.scenarios import SCENARIOS, Scenario
from selbias.simulate.tastes import Bernoulli, Gumbel, Normal

__all__ = [
    "POLICIES",
    "SCENARIOS",
    "SERVERS",
    "BanditRun",
    "Bernoulli",
    "Gumbel",
    "MarketRun",
    "Normal",
    "PanelRun",
    "Scenario",
    "bandit",
    "marketplace",
    "panel",
]
