"""From a summary to the answer: figures, an HTML page, its Markdown twin and the table that ends a run."""

from speedproof.report.canvas import CAPTIONS
from speedproof.report.pages import FIGURES, write_report
from speedproof.report.terminal import print_outcome

__all__ = ["CAPTIONS", "FIGURES", "print_outcome", "write_report"]
