"""Records the cases from MLX: `python -m tests.recorded.record`, with MLX installed."""

import json
from pathlib import Path

from tests.recorded import cases

FIXTURE = Path(__file__).with_name("mlx.json")

if __name__ == "__main__":
    import mlx.core
    import mlx.nn
    import mlx.optimizers
    import mlx.utils

    results = {
        case: cases.run(case, mlx.core, mlx.nn, mlx.optimizers, mlx.utils) for case in cases.CASES
    }
    rows = ",\n".join(
        f"{json.dumps(case)}:{json.dumps(result, separators=(',', ':'))}"
        for case, result in results.items()
    )
    FIXTURE.write_text(f'{{"mlx": "{mlx.core.__version__}", "results": {{\n{rows}\n}}}}\n')
