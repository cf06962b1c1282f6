"""How figures are titled and rounded wherever they are printed."""

import json
import math
from typing import Any

TITLES = {
    "ap": "AP",
    "ap50": "AP50",
    "ap75": "AP75",
    "ar300": "AR@300",
    "p_at_r50": "P@R=.5",
    "mae": "MAE",
    "rmse": "RMSE",
    "f1": "F1",
    "precision": "Precision",
    "recall": "Recall",
    "ap_uncapped": "AP uncapped",
    "ar": "AR",
    "mr2": "MR⁻²",
    "ji": "JI",
    "objects": "Objects",
}


def formatted(name: str, value: float | None) -> str:
    if value is None or math.isnan(value):
        return "–"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.2f}" if name in ("mae", "rmse") else f"{value:.3f}"


def json_text(content: dict[str, Any]) -> str:
    """JSON has no NaN, so an undefined figure becomes null."""
    return json.dumps(json.loads(json.dumps(content), parse_constant=lambda _: None), indent=2)
