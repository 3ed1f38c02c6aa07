"""The HTML report. Each job has a template; everything a user wrote is escaped."""

import base64
import html
from functools import cache

import jinja2
import numpy as np
import pandas as pd

from assay.core import formatting
from assay.core.overlay import COLOURS
from assay.results.contents import Contents
from assay.results.report import boards, changes, facts, generative_text, layout, ranking, strengths, verdicts, wording

_HEAT = np.array([[222, 110, 75], [250, 214, 165], [241, 245, 243], [122, 189, 204]])
"""From nothing kept to everything kept: orange to blue, which colour-blind readers can tell apart."""


def _heat(kept: float) -> str:
    if pd.isna(kept):
        return "transparent"
    return "rgb({:.0f},{:.0f},{:.0f})".format(*(np.interp(kept, [0, 0.55, 0.8, 1], channel) for channel in _HEAT.T))


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("assay.results.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {name: getattr(formatting, name) for name in ("percent", "decimal", "strength")}
    templates.filters |= {"named": wording.title, "heat": _heat, "base64": lambda data: base64.b64encode(data).decode()}
    templates.filters |= {"counted": formatting.count, "shortened": layout.shortened, "capital": wording.capital}
    templates.tests["missing"] = pd.isna
    templates.globals |= {"formatting": formatting, "wording": wording, "ranking": ranking}
    templates.globals |= {"facts": facts, "layout": layout, "strengths": strengths, "verdicts": verdicts}
    templates.globals |= {"zip": zip, "colours": COLOURS, "log10": np.log10, "generative": generative_text}
    templates.globals |= {"boards": boards, "changes": changes}
    return templates


def render(result: Contents) -> str:
    boxes = result.settings.get("task") == "detection" and result.job in ("evaluate", "detections")
    page = "detections" if boxes else "evaluate" if result.job == "masks" else result.job
    return _templates().get_template(f"{page}.html").render(result=result)


def framed(result: Contents) -> str:
    """The report in a frame, so that its styles stay out of a notebook's page."""
    return f'<iframe sandbox srcdoc="{html.escape(render(result))}" style="width:100%;height:720px;border:0"></iframe>'
