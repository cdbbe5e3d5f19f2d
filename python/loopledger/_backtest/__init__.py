"""`Workflow.backtest`: runs a changed workflow on stored runs, as a batch, and compares them."""

from .report import BacktestReport, Score, page_data
from .running import run_backtest, stored_report

__all__ = ["BacktestReport", "Score", "page_data", "run_backtest", "stored_report"]
