"""From the facade's arguments to a request. Each goes to the field of its own name, so they are listed only once."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from assay.attacks.arena import AttackOptions
from assay.metrics.detection import Rules
from assay.runner.evaluation import Request
from assay.tasks.base import TaskOptions


def _fields_of(kind: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    return {field.name: given[field.name] for field in fields(kind) if field.name in given}


def request_of(job: str, given: Mapping[str, Any]) -> Request:
    targets, metrics = given.get("targets"), given.get("metrics")
    options: dict[str, Any] = _fields_of(TaskOptions, given) | {
        "targets": targets if isinstance(targets, str) else None,
        "metrics": (metrics,) if isinstance(metrics, str) else tuple(metrics or ()) or None,
        "rules": Rules(**_fields_of(Rules, given)),
        "all_metrics": job != "sweep",
    }
    return Request(
        job=job,
        options=TaskOptions(**options),
        effort=AttackOptions(steps=given.get("attack_steps"), queries=given.get("attack_queries")),
        attack_targets=None if isinstance(targets, str) else targets,
        **_fields_of(Request, given),
    )
