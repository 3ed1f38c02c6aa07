"""FID and face-swap results in words: their verdicts, what they were measured on, and their text for a terminal."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from assay.core.formatting import MISSING, count, decimal, percent
from assay.results.contents import Contents
from assay.results.report import wording

_WIDTH = 100
_RESIZES = {
    "pytorch-fid": "resized to {}, bilinearly and without antialiasing, as pytorch-fid does",
    "clean-fid": "resized to {}, bicubically and with antialiasing, as clean-fid does",
    "model": "prepared as the network itself specifies ({})",
}
_KINDS = {"images": "images", "function": "a function", "features": "features", "statistics": "saved statistics"}
_SCORES = ("naturalness", "high_res", "occlusion", "pose", "identity", "expression")


def _amount(row: Any, adjective: str) -> str:
    noun = f"{adjective} {'image' if row.kind in ('images', 'function') else 'sample'}"
    return f"an unrecorded number of {noun}s" if pd.isna(row.samples) else count(int(row.samples), noun)


def kid_interval(metrics: Mapping[str, Any]) -> str:
    return f"95% interval {metrics['kid_low']:.3g} to {metrics['kid_high']:.3g}" if "kid_low" in metrics else ""


def _about_kid(metrics: Mapping[str, Any]) -> str:
    if metrics.get("kid") is None:
        return ""
    text = f"KID is {metrics['kid']:.3g}"
    if "kid_low" not in metrics:
        return f"{text}."
    text += f" ({kid_interval(metrics)})"
    if metrics["kid_low"] > 0:
        return f"{text}, so the two sets differ by more than chance."
    if metrics["kid_high"] < 0:
        return f"{text}. The sets are closer than independent samples would be: one may hold copies of the other."
    return f"{text}, so KID does not show that the two sets differ."


def fid_verdict(result: Contents) -> str:
    metrics, (real, generated) = result.metrics, result.table.itertuples()
    sentences = [
        f"FID is {metrics['fid']:.4g} between {_amount(generated, 'generated')} and {_amount(real, 'real')}; "
        "lower is closer.",
        _about_kid(metrics),
    ]
    if metrics.get("precision") is not None:
        sentences.append(
            f"Of the generated samples, {percent(metrics['precision'])} lie near a real one (precision). "
            f"Of the real samples, {percent(metrics['recall'])} lie near a generated one (recall)."
        )
    return " ".join(filter(None, sentences))


def _preprocessing(resize: str) -> str:
    """From what `Backbone.describe` wrote, which saved statistics hold too."""
    name, _, steps = resize.partition(": ")
    geometry, _, scaling = steps.partition("; mean ")
    mean, _, std = scaling.partition("; std ")
    if name not in _RESIZES:
        return resize
    normalised = f"normalised with mean ({mean}) and standard deviation ({std})"
    is_plain = set(mean.split(", ")) == {"0"} and set(std.split(", ")) == {"1"}
    return (
        f"Each image is {_RESIZES[name].format(geometry)}. "
        f"Its pixels run from 0 to 1, and are {'not normalised' if is_plain else normalised}."
    )


def _set(result: Contents, row: Any, adjective: str) -> str:
    settings = result.settings
    text = f"{row.name}: {_amount(row, adjective)}" + f", from {_KINDS[row.kind]}" * (row.kind != "images") + "."
    if row.kind == "function":
        text += f" It made {settings['generator_batch']:,} at a time, under the seed {settings['seed']}."
    if split := (settings.get("splits") or {}).get(row.set):
        text += f" The split is {split}."
    skipped = int((result.tables["skipped"]["set"] == row.set).sum()) if "skipped" in result.tables else 0
    return text + f" This leaves out {count(skipped, 'unreadable file')}." * bool(skipped)


def fid_facts(result: Contents) -> dict[str, str]:
    settings, (real, generated) = result.settings, result.table.itertuples()
    source = f"the network {settings['network']}" if settings["network"] else "a network that was not recorded"
    return {
        "Real set": _set(result, real, "real"),
        "Generated set": _set(result, generated, "generated"),
        "Features": f"{settings['dimensions']:,} for each sample, from {source}.",
        "Preprocessing": _preprocessing(settings["resize"]) if settings["resize"] else "It was not recorded.",
        "Comparisons": "These figures compare only with others from the same network, preprocessing and set sizes.",
    }


def face_swap_verdict(result: Contents) -> str:
    table, pairs = result.table, count(result.settings["samples"], "pair")
    models, baseline = table[~table["baseline"]], table[table["baseline"]].iloc[0]
    best = models.iloc[0]
    if pd.isna(best["balanced"]):
        return f"No score could be taken on the {pairs}. The notes say why."
    leaders = models["model"][models["balanced"] == best["balanced"]].tolist()
    subject = f"{wording.joined(leaders)} {'has' if len(leaders) == 1 else 'have'}"
    rank = f", the best of {count(len(models), 'model')}" * (len(models) > len(leaders))
    sentences = [
        f"On {pairs}, {subject} an overall score (balanced) of {decimal(best['balanced'])} out of 1{rank}.",
        f"That {'beats' if best['balanced'] > baseline['balanced'] else 'does not beat'} doing no swap at all: "
        f"the better baseline, “{baseline['model']}”, gets {decimal(baseline['balanced'])}.",
    ]
    if pd.isna(best["identity"]) or not result.settings["score_weights"]["identity"]:
        sentences.append("Identity does not count in that score, so it does not show whether any face was swapped.")
    elif best["identity"] > 1:
        sentences.append(f"But {best['model']} hardly swaps faces: its results look more like the templates.")
    if missing := [wording.title(score) for score in _SCORES if pd.isna(best[score])]:
        sentences.append(f"Of the six scores, {wording.joined(missing)} could not be taken.")
    return " ".join(sentences)


def face_swap_facts(result: Contents) -> dict[str, str]:
    settings, sets = result.settings, result.tables["sets"]
    sizes = [f"{row.pairs:,} in the {row.set} set" for row in sets.itertuples() if row.pairs]
    networks = [f"{name} for {role}" for role, name in settings["face_networks"].items()]
    networks += [f"{settings['network']} for FID"] * bool(settings["network"])
    for_fid = f"\nFor FID: {_preprocessing(settings['resize'])}" if settings["resize"] else ""
    return {
        "Data": f"The pairs in {settings['title'].removeprefix('Face swap on ')}.",
        "Samples": f"{count(settings['samples'], 'pair')} of a source and a template: {wording.joined(sizes)}.",
        "Preprocessing": f"Each result is compared with its template at the template's size.{for_fid}",
        "Networks": f"{wording.joined(networks) or 'None'}.",
    }


def figures(table: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """Some of a face-swap table, to three digits: its scores differ by many orders of magnitude."""
    cells = table[list(columns)].apply(lambda own: own.map(("{:,}" if own.name == "no_face" else "{:.3g}").format))
    cells = cells.mask(table[list(columns)].isna(), MISSING).rename(columns=lambda name: name.replace("fid", "FID"))
    return pd.concat([table["model"], cells], axis=1)


def _fid(result: Contents) -> list[str]:
    metrics, settings = result.metrics, result.settings
    names = {"fid": "FID", "kid": "KID"} | {name: name for name in ("precision", "recall", "density", "coverage")}
    shown_values = [f"{shown} {metrics[name]:.6g}" for name, shown in names.items() if metrics.get(name) is not None]
    sets = result.table.astype(object).fillna(MISSING)[["name", "kind", "samples"]]
    how = f"The features are those of {settings['network']}. {fid_facts(result)['Preprocessing']}"
    return [
        textwrap.fill(fid_verdict(result), _WIDTH),
        "   ".join(shown_values),
        wording.aligned(sets),
        textwrap.fill(how, _WIDTH) if settings["network"] else "",
    ]


def _face_swap(result: Contents) -> list[str]:
    return [
        textwrap.fill(face_swap_verdict(result), _WIDTH),
        wording.aligned(figures(result.table, [*_SCORES, "total", "balanced"]))
        + "\nLower is better for the six scores, and higher for total and balanced, which ranks the models.",
    ]


BODIES: dict[str, Callable[[Contents], list[str]]] = {"fid": _fid, "face_swap": _face_swap}
