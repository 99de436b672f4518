"""Writes `results.json` and one self-contained `report.html`.

A package keeps its page in its own `templates` folder; the page extends `base.html` and fills the blocks `title` and
`content`. Templates get two filters: `picture` (a PIL image or matplotlib figure as a data URI) and `percent`.
"""

import base64
import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
from PIL import Image

from .files import atomic_files

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REPORT_FILES = ("results.json", "report.html")


def data_uri(picture: Image.Image | Figure) -> str:
    buffer = io.BytesIO()
    if isinstance(picture, Image.Image):
        picture.save(buffer, format="png")
    else:
        picture.savefig(buffer, format="png", dpi=130, bbox_inches="tight")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def percent(share: float | None, digits: int = 1) -> str:
    return "–" if share is None else f"{share:.{digits}%}"


def render(package: str, template: str, **context: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package), jinja2.PackageLoader(__package__)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"picture": data_uri, "percent": percent}
    return environment.get_template(template).render(context)


def write_report(folder: Path, results: Mapping[str, Any], package: str, template: str, **context: Any) -> Path:
    """Write both files or neither, and return the page's path. The template sees `results` and `context`.

    A figure that could not be measured must be `None`: JSON has no NaN.
    """
    page = render(package, template, results=results, **context)
    text = json.dumps(results, indent=2, ensure_ascii=False, allow_nan=False, default=lambda array: array.tolist())
    with atomic_files(folder) as draft:
        (draft / "results.json").write_text(text + "\n", encoding="utf-8")
        (draft / "report.html").write_text(page, encoding="utf-8")
    return folder / "report.html"
