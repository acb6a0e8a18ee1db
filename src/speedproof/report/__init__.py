"""From a summary to figures, an HTML page, its Markdown twin and the table that ends a run."""

from speedproof.report.pages import write_report
from speedproof.report.terminal import print_outcome

__all__ = ["print_outcome", "write_report"]
