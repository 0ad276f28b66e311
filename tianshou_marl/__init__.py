"""Cooperative multi-agent reinforcement learning for Tianshou."""

__version__ = "0.1.0"

__all__ = ["__version__"]
