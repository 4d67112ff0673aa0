"""The analyses of the FraCOs paper: each draws its figures, and returns the numbers behind them."""
