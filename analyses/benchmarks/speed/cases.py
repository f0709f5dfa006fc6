"""Every case, by its table, and those that the manual shows."""

from analyses.benchmarks.speed import bandits, commands, ratings, results, sources, studies

SECTIONS = {
    "bandits": bandits.CASES,
    "ratings": ratings.CASES,
    "sources": sources.CASES,
    "results": results.CASES,
    "studies": studies.CASES,
    "commands": commands.CASES,
}
MANUAL = {
    "Joint2SLS, 1M rows",
    "ArmControlFunction, 1M rows, one instrument",
    "ArmIPW, 1M clicks",
    "policy_value, 1M clicks",
    "IVGreedy, 1,000 steps at age 200,000",
    "IVGreedy.update_many, 1M rows",
    "PositionDebiaser, 10M impressions of 100,000 items",
    "ResponseDebiaser, 10M rows",
    "CrossedEffectsEstimator, 1M ratings",
    "leaderboard of 100,000 items",
    "selbias analyze, MovieLens CSV",
    "selbias analyze, 30,000 slates in stars",
    "selbias analyze, 10M orders of CSV",
    "selbias analyze, 1.2M impressions",
    "selbias analyze, 1M decisions with propensities",
    "selbias analyze, 1M decisions, control function",
    "selbias analyze, ranks, 100M rows of Parquet",
}
