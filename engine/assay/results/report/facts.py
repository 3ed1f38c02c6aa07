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


def _data(settings: Mapping[str, Any]) -> str:
    name = settings.get("data", settings["title"])
    if name == "pseudonymised data":
        return "Its name is withheld, and its samples are numbered, since the run is pseudonymised."
    if "truth" in settings:
        return f"{name}. The truth was read as {settings['truth']}, and the predictions as {settings['predictions']}."
    return f"{name}."


def _split(settings: Mapping[str, Any]) -> str:
    return {
        None: "",
        "all": "All splits together, so any training data is included.",
        "(withheld)": "One was chosen. Its name is withheld, since the data is pseudonymised.",
    }.get(split := settings.get("split"), f"{split}.")


def _samples(result: Contents) -> str:
    settings, used = result.settings, result.settings["samples"]
    text = count(used, wording.sample_noun(settings))
    if (offered := settings.get("samples_in_data", used)) != used:
        text += f" of the {offered:,} in the data"
    if objects := result.metrics.get("truths"):
        text += f", with {count(int(objects), 'labelled object')}"
    if wording.is_unlabelled(settings):
        text += ", without labels"
    skipped = len(result.tables.get("skipped", ()))
    return f"{text}." + f" This leaves out {count(skipped, 'unreadable file')}." * bool(skipped)


def _patients(settings: Mapping[str, Any]) -> str:
    if not (groups := settings.get("groups")):
        return ""
    noun = wording.sample_noun(settings)
    how = "Each group is scored as one." if settings.get("per_group") else f"Each {noun} is scored by itself."
    return f"The samples come from {count(groups, 'patient or other group', 'patients or other groups')}. {how}"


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
    meaning = "A budget bounds the change to an image in that norm, on pixels from 0 to 1."
    return "\n".join([*lines, meaning]) if lines else ""


def _intervals(result: Contents) -> str:
    """The settings record the method of the headline metric, which may be a formula of its own."""
    if not (method := result.settings.get("intervals")):
        return ""
    if method.startswith("no"):
        return _sentence(method)
    if "bootstrap" not in method and "metric" in result.settings:
        method += f" for {wording.title(result.settings['metric'])}"
        method += ", and a bootstrap for the totals" * (result.job == "sweep")
    return f"95% ({method})."


def _has_facts(result: Contents) -> bool:
    """A job that does not score a task on one set of samples states its own."""
    return "samples" in result.settings and "task" in result.settings


def notable(result: Contents) -> dict[str, str]:
    """For the terminal: what a title and a verdict do not say, where there is something to say."""
    if not _has_facts(result):
        return {}
    facts = {
        "Split": _split(result.settings),
        "Patients": _patients(result.settings),
        "Preprocessing": _preprocessing(result),
        "Threat": _threat(result),
    }
    return {heading: text for heading, text in facts.items() if text}


def of(result: Contents) -> dict[str, str]:
    """For a report, which also says what was not given or not done. Sentences by heading."""
    if not _has_facts(result):
        return {}
    settings, has_model = result.settings, result.job not in _NO_MODEL
    independent = f"None were given, so each {wording.sample_noun(settings)} counts as independent."
    facts = {
        "Data": _data(settings),
        "Split": _NOT_RECORDED if has_model and "split" not in settings else "None was named.",
        "Samples": _samples(result),
        "Patients": independent if "groups" in settings else _NOT_RECORDED * (result.job != "profile"),
        "Preprocessing": "" if has_model else "None here: saved predictions were scored, and no model was run.",
        "Corruptions": _corruptions(result),
        "Threat": "No attack was run." if settings.get("perturbations") else "No corruption or attack was applied.",
        "Intervals": _intervals(result),
    }
    return {heading: text for heading, text in (facts | notable(result)).items() if text}
