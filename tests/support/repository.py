"""Where the repository is, for tests that read its docs and examples."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
