"""The report as one self-contained HTML page, and as Markdown."""

import base64
import re
from pathlib import Path

from speedproof.files.atomic import write_text
from speedproof.harness.plan import slug
from speedproof.harness.summary import read_summary
from speedproof.report import tables
from speedproof.report.figures import figures
from speedproof.report.own_figures import own_figures

_METHOD = (
    "Algorithm is the reference against cpu, on one thread each. Threads is cpu on one thread against all. "
    "Hardware is that against cuda, transfers included, timed in one job. A dash means not measured; an invalid "
    "result gets no speed-up. The first call, which compiles and warms up, is not among the timed ones."
)


def _markdown_text(text: object) -> str:
    """A user's text, with no meaning left for Markdown or HTML."""
    plain = " ".join(str(text).split()).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", plain)


def write_report(outdir: Path) -> Path:
    """Write both reports beside the summary in `outdir`, and return the page's path."""
    import jinja2

    summary = read_summary(outdir / "summary.json")
    sections = tables.sections(summary)
    plots = {section.name: [*figures(section), *own_figures(section)] for section in sections}
    files = {(name, plot.name): f"figures/{slug(name)}-{plot.name}.svg" for name in plots for plot in plots[name]}
    for stale in (outdir / "figures").glob("*.svg"):
        if re.search(r"-(speedup|times|figure\d+)\.svg$", stale.name):
            stale.unlink()  # It may show a speed-up that no longer holds.
    for name in plots:
        for plot in plots[name]:
            write_text(outdir / files[name, plot.name], plot.svg)

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(text=_markdown_text, base64=lambda text: base64.b64encode(text.encode()).decode())
    values = {
        "passed": summary["passed"],
        "headline": tables.headline(summary),
        "gpu": tables.gpu_statement(summary),
        "provenance": tables.provenance(summary),
        "method": _METHOD,
        "sections": sections,
        "plots": plots,
        "files": files,
    }
    for name in ("report.md", "report.html"):
        write_text(outdir / name, environment.get_template(name).render(values))
    return outdir / "report.html"
