"""Statistics over seeds, and a page that shows them. Nothing here needs an environment."""

from tianshou_marl.report._api import compare, write_report
from tianshou_marl.report._results import Result
from tianshou_marl.report._statistics import Estimate

__all__ = ["Estimate", "Result", "compare", "write_report"]
