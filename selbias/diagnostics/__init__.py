"""Monte Carlo studies against a known truth, and the bootstrap for a log without one."""
