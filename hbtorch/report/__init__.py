"""One self-contained HTML page that summarises a study."""

from hbtorch.report.page import save_report

__all__ = ["save_report"]
