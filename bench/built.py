"""Where `scripts/bench` leaves what it builds."""

import os
import sys
from pathlib import Path


def built(name: str) -> Path:
    return Path(
        os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[1] / "target"), "release", name
    )


def built_library(name: str) -> Path:
    return built(f"lib{name}.{'dylib' if sys.platform == 'darwin' else 'so'}")
