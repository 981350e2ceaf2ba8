"""Export's choices, light enough for --help to import."""

from typing import Literal

Target = Literal["bundle", "triton"]
