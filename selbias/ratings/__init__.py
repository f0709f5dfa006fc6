"""Estimators of item quality, one a file, and the models behind them."""
