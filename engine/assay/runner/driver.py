"""The one driver. For every job it meets the ranks, locks the folder, resumes, runs the loop and publishes."""

from collections import defaultdict
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import partial, reduce
from pathlib import Path

import numpy as np

from assay.core.errors import DataChanged, InputError, out_of_memory
from assay.data.batch import Batch
from assay.data.loader import Clock
from assay.models.sharding import gathering
from assay.results.contents import Identifier
from assay.results.result import Result, load, write_result
from assay.runner.buffer import RecordBuffer
from assay.runner.context import Context
from assay.runner.isolation import isolated, reserved_heap
from assay.runner.job import Job, Stream, Workload
from assay.runner.progress import progress_bar
from assay.runner.ranks import together
from assay.runner.settings import Settings
from assay.store.lock import PARTS, SUMMARY, lock_folder
from assay.store.parts import Parts
from assay.store.samples import SavedSamples
from assay.tasks.records import Pending

Advance = Callable[[float], None]
"""Is told of each so many images that are done."""


def run_jobs(open_jobs: Callable[[Context], Sequence[Job]], settings: Settings) -> list[Result]:
    """Run jobs together, or what is left of each in its folder.

    They are opened once the ranks have met, so that one rank's bad input reaches the others.
    """
    with job_context(settings) as context:
        jobs = open_jobs(context)
        identifiers = {job: job.identifier() if context.ranks.rank == 0 else dict for job in jobs}
        results = {job: take_folder(context, job.folder, identifiers[job]) for job in jobs}
        unfinished = [job for job in jobs if results[job] is None]
        for job in unfinished:
            _resume(job, context)
        workloads = [workload for job in unfinished for workload in job.workloads]
        with _committing(workloads):
            collect(workloads, context, jobs[0].name)
            for job in unfinished:
                results[job] = publish(context, job.folder, partial(_result, job, identifiers[job]))
    return [result for result in results.values() if result is not None]


def _result(job: Job, identify: Identifier) -> Result:
    try:
        for workload in job.workloads:
            workload.check_unchanged()
    except DataChanged:
        for workload in job.workloads:
            workload.parts.discard()
        raise
    return job.result(identify)


@contextmanager
def job_context(settings: Settings) -> Iterator[Context]:
    """Work with the other ranks, and leave the process and the users' models as they were."""
    with ExitStack() as locks, together(settings.distributed) as ranks, isolated(settings.device), ExitStack() as undo:
        undo.enter_context(gathering(undo, ranks.meet if ranks.size > 1 else None))
        yield Context(settings=settings, ranks=ranks, undo=undo, locks=locks)


def take_folder(context: Context, folder: Path | None, identify: Identifier) -> Result | None:
    """Have the first rank lock `folder` until the job ends. Returns its result, if that run has finished already."""

    def taken(folder: Path) -> Result | None:
        context.locks.enter_context(lock_folder(folder, identify()))
        return load(folder) if (folder / SUMMARY).exists() else None

    return context.ranks.first(partial(taken, folder)) if folder else None


def _resume(job: Job, context: Context) -> None:
    for number, workload in enumerate(job.workloads if job.folder else ()):
        assert job.folder is not None
        workload.parts, done = Parts(job.folder / PARTS / str(number)), [workload.done]
        for piece in workload.parts.read(len(workload)) if context.ranks.rank == 0 else ():
            workload.add(piece)
            done.append(piece[0]["sample"].to_numpy())
        workload.done = np.concatenate(done)


@contextmanager
def _committing(workloads: Sequence[Workload]) -> Iterator[None]:
    """Keep the finished work if the block is stopped or fails."""
    try:
        yield
    except InputError:
        raise  # The input will change, and with it the run: a few seconds' records would only be in the way.
    except BaseException:
        for workload in workloads:
            workload.parts.commit()
        raise


def collect(workloads: Sequence[Workload], context: Context, title: str, clock: Clock = nullcontext) -> None:
    """Run each workload's rounds, with their samples shared between the ranks."""
    for stage in sorted({workload.stage for workload in workloads}):
        _collect_stage([workload for workload in workloads if workload.stage == stage], context, title, clock)


def _collect_stage(workloads: Sequence[Workload], context: Context, title: str, clock: Clock) -> None:
    ranks, rounds = context.ranks, [workload.rounds() for workload in workloads]

    def next_round() -> list[tuple[list[int], int, np.ndarray]]:
        """For each group that wants more: its workloads' numbers, how many samples they want, and which they lack."""
        groups: dict[Hashable, dict[int, np.ndarray]] = defaultdict(dict)
        for number, workload in enumerate(workloads):
            if (wanted := next(rounds[number], None)) is not None:
                groups[workload.group][number] = wanted
        plans = []
        for group in groups.values():
            lacking = reduce(np.union1d, (np.setdiff1d(wanted, workloads[at].done) for at, wanted in group.items()))
            for number in group:
                workloads[number].done = np.union1d(workloads[number].done, lacking)
            plans.append((list(group), max(len(lacking), *map(len, group.values())), lacking))
        return plans

    while plans := ranks.first(next_round):
        for numbers, total, lacking in plans:
            group = [workloads[number] for number in numbers]
            samples = np.unique(owners := lacking // group[0].per_sample)
            runs = owners // group[0].together
            own = lacking[np.isin(runs, ranks.share(np.unique(runs), group[0].run_length))]
            total = total if group[0].per_sample == 1 else len(samples)
            with (
                progress_bar(
                    group[0].title or title, total, total - len(samples), context.settings.progress
                ) as advance,
                group[0].streams(group, own) as streams,
                reserved_heap(context.settings.device) if streams else nullcontext(),
            ):
                run_streams(streams, advance)
            for workload in group:
                # The wait for the slowest rank may be long, and so may the scoring of a long run.
                if ranks.size > 1 or workload.parts.has_written:
                    workload.parts.commit()
            for workload in group if ranks.size > 1 else ():
                with clock("ranks"):
                    for item in ranks.gather(workload.hand_over()):
                        workload.merge(item)


def run_streams(streams: Sequence[Stream], advance: Advance = lambda images: None) -> None:
    """Streams over the same samples keep in step, so that files which they decode between them wait only briefly."""
    with ExitStack() as stack:
        loops = (_loop(stream, lambda images: advance(images / len(streams))) for stream in streams)
        reached = {stack.enter_context(closing(loop)): 0 for loop in loops}
        while reached:
            behind = min(reached, key=reached.__getitem__)
            if count := next(behind, 0):
                reached[behind] += count
            else:
                del reached[behind]


def _loop(stream: Stream, advance: Advance) -> Generator[int, None, None]:
    """Put each batch through the step, and yield its length."""
    buffer = RecordBuffer(stream.sink)
    try:
        for batch in stream.batches:
            rest = batch
            while len(rest):
                part = rest[: stream.batch_size * stream.pooled]
                if (records := _step(stream, part, advance, buffer)) is not None:
                    buffer.add(part.indices, records, part.pixels.device)
                    rest = rest[len(part) :]
            yield len(batch)
    except InputError:
        buffer.discard()
        raise
    finally:
        buffer.flush()


def _step(stream: Stream, batch: Batch, advance: Advance, buffer: RecordBuffer) -> list[Pending] | None:
    """A batch's records; or None if memory ran out, with the stream's batch size halved."""
    records: list[Pending] = []
    made = stream.step(batch)
    while True:
        try:
            records.append(next(made))
        except StopIteration:
            return records
        except (RuntimeError, MemoryError) as error:
            if not out_of_memory(error) or stream.batch_size == 1:
                raise
            advance(-len(records) * len(batch) / stream.records)
            stream.batch_size = max(1, min(len(batch), stream.batch_size) // 2)
            return None
        advance(len(batch) / stream.records)
        buffer.deliver()  # A batch may take minutes, and the one before it should be saved meanwhile.


def publish(context: Context, folder: Path | None, make: Callable[[], Result]) -> Result:
    """Make the result on the first rank, save it, and give it to every rank."""
    ranks = context.ranks

    def made() -> Result:
        result = make()
        if ranks.size > 1:
            result.settings["ranks"] = ranks.size
            _ = result.pictures, result.identity  # Made now, while a failure can still reach the others.
        if folder:
            write_result(folder, result)
        if folder and ranks.size > 1:  # The others read the samples from there, if they want them.
            result.sample_store = SavedSamples(folder.resolve() / "samples.parquet")
        return result

    return ranks.first(made)
