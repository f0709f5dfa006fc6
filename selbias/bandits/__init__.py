"""Estimators of each arm's coefficients, the cross-products behind them, and the online policy."""
