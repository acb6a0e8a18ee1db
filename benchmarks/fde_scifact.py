"""The workflow on real ColBERTv2 embeddings: python benchmarks/fde_scifact.py EMBEDDINGS OUTDIR

EMBEDDINGS is a file with documents, queries and judgements, or a BEIR folder of text.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

FOUR_BITS = {"num_repetitions": 10, "num_simhash_projections": 4}
CASES = {
    "4-bits": FOUR_BITS,
    "6-bits": {"num_repetitions": 10, "num_simhash_projections": 6},
    "6-bits-compatible": {"fill_empty_partitions": True},
    "6-bits-nearest": {"fill_empty_partitions": True, "fill_rule": "nearest"},
    "ams-16": {
        "num_repetitions": 20,
        "num_simhash_projections": 5,
        "projection_type": "ams_sketch",
        "projection_dimension": 16,
    },
    "final-2048": {**FOUR_BITS, "final_projection_dimension": 2048},
}


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    cases = {name: {"input": str(Path(sys.argv[1]).absolute()), **options} for name, options in CASES.items()}
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.yaml")
        config.write_text(json.dumps({"gpu": "off", "workloads": {"fde": {"cases": cases, "only": list(cases)}}}))
        command = [sys.executable, "-m", "speedproof", "run", "fde", "--config", config, "--outdir", sys.argv[2]]
        sys.exit(subprocess.run(command, check=False).returncode)


if __name__ == "__main__":
    main()
