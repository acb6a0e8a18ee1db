"""Write the README's table of speed, and the tables of docs/performance.md, from the published benchmarks.

`python docs/tools/performance.py results/benchmarks` first publishes what `make bench` has left in that folder.
"""

import json
import re
import shutil
import sys
from pathlib import Path

from speedproof.files.atomic import write_text

ROOT = Path(__file__).parents[2]
PUBLISHED = ROOT / "results/published/benchmarks"
PAGES = (ROOT / "README.md", ROOT / "docs/performance.md")
# The order of the README's rows.
HEADLINE_BENCHMARKS = (
    "fde_search",
    "fde_peer",
    "particles_speed",
    "particles_simulate",
    "painn_peer",
    "painn_md",
    "spectra_speed",
    "grids_speed",
)

_GENERATED = re.compile(r"(?P<start><!-- table: (?P<name>\w+) -->\n).*?(?=<!-- end -->)", re.DOTALL)


def markdown_table(rows: list[dict[str, str]]) -> str:
    """Columns of numbers are aligned to the right."""
    rules = []
    for column in rows[0]:
        if all(row[column][0].isdigit() for row in rows):
            rules.append("--:")
        else:
            rules.append("---")
    lines = [f"| {' | '.join(rows[0])} |", f"|{'|'.join(rules)}|"]
    lines += [f"| {' | '.join(row.values())} |" for row in rows]
    return "\n".join(lines)


def headline_rows(benchmarks: dict[str, dict]) -> list[dict[str, str]]:
    rows = []
    for name in HEADLINE_BENCHMARKS:
        for headline in benchmarks[name]["headlines"]:
            ratio = f"{headline['ratio']:.1f}"
            if headline["ratio"] >= 10:
                ratio = f"{headline['ratio']:,.0f}"
            rows.append({"Job": headline["job"], "Against": headline["against"], "Times as fast": ratio})
    return rows


def generated_pages() -> dict[Path, str]:
    """Return the text that each page should have."""
    benchmarks = {path.stem: json.loads(path.read_text()) for path in PUBLISHED.glob("*.json")}
    tables = {name: rows for benchmark in benchmarks.values() for name, rows in benchmark["tables"].items()}
    tables["headlines"] = headline_rows(benchmarks)

    def fill(match: re.Match) -> str:
        return f"{match['start']}\n{markdown_table(tables[match['name']])}\n\n"

    return {page: _GENERATED.sub(fill, page.read_text()) for page in PAGES}


def main() -> None:
    for folder in sys.argv[1:]:
        shutil.copytree(folder, PUBLISHED, dirs_exist_ok=True)
    for page, text in generated_pages().items():
        write_text(page, text)


if __name__ == "__main__":
    main()
