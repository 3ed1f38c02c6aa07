"""What a run was done on and against, in words: its data, split, samples, patients, preprocessing and threat."""

from collections.abc import Mapping
from typing import Any

from assay.core.formatting import count, strength
from assay.results.contents import Contents
from assay.results.report import wording

_NOT_RECORDED = "This run did not record it."
_NO_MODEL = ("masks", "detections")


def _sentence(text: str) -> str:
    return f"{wording.capital(text)}."


def _data(result: Contents) -> str:
    settings, digest = result.settings, result.identity.get("data")
    name = settings.get("data", settings["title"])
    if name == "pseudonymised data":
        name = "Its name is withheld, and its samples are numbered, since the run is pseudonymised"
    if "truth" in settings:
        name += f". The truth was read as {settings['truth']}, and the predictions as {settings['predictions']}"
    return f"{name}." + f" Its hash begins with {str(digest)[:12]}." * bool(digest)


def _split(result: Contents) -> str:
    if result.job in _NO_MODEL:
        return "None was named; the files or arrays given were scored as they are."
    if "split" not in result.settings:
        return _NOT_RECORDED
    return {
        None: "None was named.",
        "all": "All splits together, so any training data is included.",
        "(withheld)": "One was chosen. Its name is withheld, since the data is pseudonymised.",
    }.get(result.settings["split"], f"{result.settings['split']}.")


def _samples(result: Contents) -> str:
    settings, used = result.settings, result.settings["samples"]
    text = count(used, wording.sample_noun(settings))
    if (offered := settings.get("samples_in_data", used)) != used:
        text += f" of the {offered:,} in the data"
    if objects := result.metrics.get("truths"):
        text += f", with {count(int(objects), 'labelled object')}"
    if "metric" in settings and wording.is_unlabelled(settings):
        text += ", without labels. The model is compared with its own answers on clean data"
    skipped = len(result.tables.get("skipped", ()))
    return f"{text}." + f" This leaves out {count(skipped, 'unreadable file')}." * bool(skipped)


def _patients(settings: Mapping[str, Any]) -> str:
    noun = wording.sample_noun(settings)
    if not (groups := settings.get("groups")):
        return f"No patients or other groups were given, so each {noun} counts as independent."
    how = "Each group is scored as one." if settings.get("per_group") else f"Each {noun} is scored by itself."
    return f"The data gives {count(groups, 'patient or other group', 'patients or other groups')}. {how}"


def _value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_value, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def _steps(described: Mapping[str, Any]) -> str:
    """One model's preprocessing."""
    steps = {name: value for name, value in described.items() if value not in (None, "", "None")}
    geometry, mean, std = steps.pop("geometry", None), steps.pop("mean", [0]), steps.pop("std", [1])
    scaling = "pixels from 0 to 1, " + (
        "not normalised"
        if set(mean) == {0} and set(std) == {1}
        else f"normalised with mean ({_value(mean)}) and standard deviation ({_value(std)})"
    )
    if channels := steps.pop("channels", None):
        scaling = f"{count(channels, 'channel')} of {scaling}"
    others = "; ".join(f"{wording.title(name)}: {_value(value)}" for name, value in steps.items())
    return " ".join(map(_sentence, filter(None, (geometry, scaling, others))))


def _preprocessing(result: Contents) -> str:
    if result.job in _NO_MODEL:
        return "None here: saved predictions were scored, and no model was run."
    if not (described := result.settings.get("preprocessing")):
        return ""
    if not all(isinstance(own, Mapping) for own in described.values()):
        return _steps(described)
    each = {model: _steps(own) for model, own in described.items()}
    if len(different := set(each.values())) == 1:
        return different.pop()
    return "\n".join(f"{model}: {steps}" for model, steps in each.items())


def _corruptions(result: Contents) -> str:
    attacks, names = wording.attack_names(result), dict[int, list[str]]()
    for name, strengths in (result.settings.get("perturbations") or {}).items():
        if name not in attacks:
            names.setdefault(len(strengths), []).append(name)
    text = " ".join(
        f"{wording.joined(own)}{', each' * (len(own) > 1)} at {count(number, 'strength')}."
        for number, own in names.items()
    )
    where = {"image": "before", "model": "after"}.get(result.settings.get("perturb_at", ""))
    return text + f" They were applied {where} the detector's resize." * bool(text and where)


def _threat(result: Contents) -> str:
    strengths, described = result.settings.get("perturbations") or {}, result.settings.get("attacks") or {}
    lines = [
        f"{name}: {described.get(name, 'L-infinity')}; {'budgets' if len(budgets) > 1 else 'budget'} "
        f"{wording.joined(list(map(strength, budgets)))}."
        for name, budgets in strengths.items()
        if name in wording.attack_names(result)
    ]
    if lines:
        return "\n".join([*lines, "A budget bounds the change to an image in that norm, on pixels from 0 to 1."])
    return "No attack was run." if strengths else "None: no corruption or attack was applied."


def _intervals(settings: Mapping[str, Any]) -> str:
    if not (method := settings.get("intervals")):
        return ""
    return _sentence(method if method.startswith("no") else f"95% ({method})")


def of(result: Contents) -> dict[str, str]:
    """Sentences by heading. A job that does not score a task on one set of samples has none."""
    settings = result.settings
    if "samples" not in settings or "task" not in settings:
        return {}
    facts = {
        "Data": _data(result),
        "Split": _split(result),
        "Samples": _samples(result),
        "Patients": _patients(settings),
        "Preprocessing": _preprocessing(result),
        "Corruptions": _corruptions(result),
        "Threat": _threat(result),
        "Intervals": _intervals(settings),
    }
    return {heading: text for heading, text in facts.items() if text}
