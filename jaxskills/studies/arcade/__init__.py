"""Deep FraCOs on Procgen, beside PPO, PPG and option-critic."""
