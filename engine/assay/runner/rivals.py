"""The test of rival normalisations, for a model whose mean and std nobody stated.

A few clean samples are also scored under the other usual normalisations. If one wins beyond doubt, the run stops and
shows both figures. Assay never switches by itself. A rival is dropped as soon as it cannot be ahead, so a model that
is set up rightly costs little more than one pass over the first samples.
"""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch

from assay.core.errors import InputError
from assay.core.pixels import Normalisation
from assay.core.preprocessing import Preprocessing
from assay.core.significance import BEYOND_DOUBT, significance
from assay.data.batch import Batch, regroup
from assay.models.prepare import PreparedModel
from assay.perturb.draws import Draws
from assay.runner.driver import run_streams
from assay.runner.evaluation import Evaluation
from assay.runner.job import Stream
from assay.runner.step import Member, Step

_ANY_CHANNELS: dict[str, Normalisation] = {
    "pixels in [0, 1]": ((0.0,), (1.0,)),
    "pixels in [-1, 1]": ((0.5,), (0.5,)),
    "pixels from 0 to 255": ((0.0,), (1 / 255,)),
}
_BY_CHANNELS: dict[int, dict[str, Normalisation]] = {
    3: {"ImageNet's mean and std": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))},
    1: {"ImageNet's mean and std in grey": ((0.449,), (0.226,)), "MNIST's mean and std": ((0.1307,), (0.3081,))},
}

_HOPEFUL_Z = 0.75
"""A rival's lead, in standard errors of a paired sign test, below which it is dropped."""
_LEAST_LEAD = 0.02
_STAGES = (1, 2, 4, 8)
"""The samples seen by the end of each stage, as multiples of the task's `rival_samples`."""
_CHUNK = 16


def _is_same(rival: Normalisation, own: Preprocessing) -> bool:
    return all(np.allclose(a, b, atol=0.03) for a, b in zip(rival, (own.mean, own.std), strict=True))


def _options(normalisation: Normalisation) -> str:
    mean, std = (",".join("1/255" if value == 1 / 255 else f"{value:g}" for value in own) for own in normalisation)
    as_python = (f"({text})" if "," in text else text for text in (mean, std))
    return "--mean {} --std {} (assay.Model(mean={}, std={}))".format(mean, std, *as_python)


class _Contest:
    """The samples seen so far with their scores, and each remaining rival's gain on every one of them."""

    def __init__(self, evaluation: Evaluation) -> None:
        self._evaluation, self._task, source = evaluation, copy.copy(evaluation.task), evaluation.source
        self._units = np.unique(source.keys if source.groups is None else source.groups, return_inverse=True)[1]
        self._tables: list[pa.Table] = []
        self._samples, self._scores = np.empty(0, np.int64), np.empty(0)
        self._useful = 0.0
        self.rivals: dict[str, Normalisation] = {}
        self._gains: dict[str, np.ndarray] = {}

    def _records(self, model: PreparedModel, batches: Iterable[Batch]) -> pa.Table:
        evaluation, tables = self._evaluation, list[pa.Table]()
        step = Step(members=[Member(model=model, task=self._task)], loader=evaluation.loader, resize=evaluation.resize)
        size = evaluation.loader.batch_size
        run_streams([Stream(batches=regroup(batches, size), step=step, records=1, sink=tables.extend, batch_size=size)])
        return pa.concat_tables(tables).sort_by("sample").combine_chunks()

    def _rival_scores(self, name: str, batches: Sequence[Batch], samples: np.ndarray) -> np.ndarray:
        """The rival's scores on some of the samples, which must be in rising order."""
        model, (mean, std) = self._evaluation.prepared.model, self.rivals[name]
        preprocessing = replace(model.network.preprocessing, mean=mean, std=std)
        chosen = (batch.take(rows) for batch in batches if len(rows := np.flatnonzero(np.isin(batch.indices, samples))))
        try:
            rival = replace(model, network=replace(model.network, preprocessing=preprocessing))
            return self._task.sample_scores(self._records(rival, chosen))
        except Exception:  # A model may check its input's range, or fail on one that it was not made for.
            return np.zeros(len(samples))

    def _is_hopeful(self, gains: np.ndarray) -> bool:
        """Whether a rival with these gains is ahead, and within a standard error of the least score that could win."""
        is_ahead = gains.mean() >= _LEAST_LEAD and significance(gains, self._units[self._samples]) >= _HOPEFUL_Z
        return is_ahead and (self._scores + gains).mean() + 0.5 / len(gains) ** 0.5 >= self._useful

    def _stays(self, name: str, batches: Sequence[Batch], samples: np.ndarray, scores: np.ndarray) -> bool:
        """Score a rival on new samples, and say whether it is still ahead.

        The samples on which the model did worst come first. Those not yet run count as perfect for the rival, so it is
        dropped as soon as even that would not put it ahead.
        """
        earlier, gains = self._gains.get(name, np.empty(0)), 1 - scores
        order, step = np.argsort(scores, kind="stable"), min(_CHUNK, max(1, len(samples) // 4))
        for at in range(0, len(order), step):
            if not self._is_hopeful(np.append(earlier, gains)):
                return False
            rows = np.sort(order[at : at + step])
            gains[rows] = self._rival_scores(name, batches, samples[rows]) - scores[rows]
        self._gains[name] = np.append(earlier, gains)
        return self._is_hopeful(self._gains[name])

    def play(self, batches: Sequence[Batch]) -> None:
        """Score the model and the remaining rivals on further samples. Raises InputError if a rival has won."""
        model = self._evaluation.prepared.model
        if not self._tables:
            own = model.network.preprocessing
            usual = _BY_CHANNELS.get(own.channels or batches[0].pixels.shape[1], {}) | _ANY_CHANNELS
            self.rivals = {name: rival for name, rival in usual.items() if not _is_same(rival, own)}
            if model.network.knows_normalisation:
                self.rivals = {}
        self._tables.append(table := self._records(model, batches))
        self._task.check(table)
        samples, scores = table["sample"].to_numpy(), self._task.sample_scores(table)
        self._samples, self._scores = np.append(self._samples, samples), np.append(self._scores, scores)
        self._useful = self._task.least_useful_score(pa.concat_tables(self._tables))
        self.rivals = {name: own for name, own in self.rivals.items() if self._stays(name, batches, samples, scores)}
        if self.rivals:
            self._judge(max(self.rivals, key=lambda name: self._gains[name].sum()))
        else:
            self._task.check_readings(pa.concat_tables(self._tables))

    def _judge(self, name: str) -> None:
        gains, network = self._gains[name], self._evaluation.network
        ours, theirs = self._scores.mean(), (self._scores + gains).mean()
        if theirs >= self._useful and significance(gains, self._units[self._samples]) >= BEYOND_DOUBT:
            used = network.preprocessing.mean, network.preprocessing.std
            raise InputError(
                f"{network.name} seems to need another normalisation. On {len(gains):,} clean samples it scores "
                f"{ours:.1%} as it is set up, but {theirs:.1%} with {name}. Say which it was trained with: "
                f"{_options(self.rivals[name])} for the latter, or {_options(used)} to go on as it is."
            )


def check_conventions(evaluation: Evaluation, wanted: np.ndarray) -> None:
    """Raise InputError if another usual normalisation scores plainly better on some of the `wanted` samples.

    The readings of labels and boxes are tested on all the clean records, at the end. A sweep is long, so it tries
    them here too.
    """
    is_worthwhile = bool(evaluation.request.plan) and evaluation.task.has_rival_readings
    if (evaluation.network.knows_normalisation and not is_worthwhile) or len(wanted) < BEYOND_DOUBT**2:
        return
    if evaluation.source.is_stored and evaluation.source.labels is None and not evaluation.source.has_masks:
        return
    source, loader, least = evaluation.source, evaluation.loader, evaluation.task.rival_samples
    # Unreadable files are left to the run itself to report.
    loader = replace(loader, reading=replace(loader.reading, skip_unreadable=True, skipped={}))
    chances = Draws.of(evaluation.settings.seed, "rivals", torch.from_numpy(source.keys[wanted])).uniform().numpy()
    order, contest = wanted[np.argsort(chances, kind="stable")], _Contest(evaluation)
    for stage in filter(len, np.split(order, [least * multiple for multiple in _STAGES])[:-1]):
        with loader.batches(np.sort(stage)) as read:
            batches = list(read)
        if not batches or batches[0].labels is None:
            return
        contest.play(batches)
        if not contest.rivals:
            return
