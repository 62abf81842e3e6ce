"""The training loop, networks and checkpoints. The defaults are here, where --help can read them
without importing JAX.
"""

from typing import NamedTuple


class Defaults(NamedTuple):
    num_steps: int
    batch_size: int
    learning_rate: float
    hidden: int
    depth: int
    prediction: str
    ema: float  # 0 keeps the last weights
    schedule: str  # this and the next are for the command line; Python is given a schedule
    timesteps: int


# Numbers in a domain. The command line trains for longer: its users bring real data, which need
# more than the paper's square.
PYTHON = Defaults(8_000, 512, 3e-3, 128, 3, "epsilon", 0.0, "linear", 1000)
COMMAND_LINE = PYTHON._replace(num_steps=24_000)

# A typed table with no domain, in both. Predicting ε fails there: the cosine schedule's first
# step multiplies its error, and the tails of every column suffer.
TABLE = Defaults(12_000, 256, 6e-3, 128, 3, "v", 0.0, "cosine", 100)


def table_steps(num_rows: int) -> int:
    """Return the default steps for a typed table. With more, a small one would be memorised."""
    return min(max(3 * num_rows, 1000), TABLE.num_steps)
