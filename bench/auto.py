"""`auto` beside AutoAttack's own code, in both norms: samples left right, passes through the network, and time."""

import logging
from collections.abc import Callable, Iterator
from functools import partial

import torch

import assay
from bench.peers.autoattack import left_right
from bench.robust_networks import MASKED, ROBUST, Target, target
from bench.timing import Ratio, Row, race


def _left_right(engine: assay.Engine, case: Target, norm: str, name: str) -> int:
    plan = {name + "_l2" * (norm == "l2"): [case.budgets[norm]]}
    result = engine.sweep(assay.Model(case.network, mean=0, std=1), (case.images, case.labels), plan, pictures=False)
    return round(result.metrics["mpc"] * len(case.labels))


def _row(engine: assay.Engine, name: str, norm: str) -> Row:
    case, sizes, found = target(name), list[int](), dict[str, tuple[int, int]]()

    def counted(who: str, attack: Callable[[], int]) -> None:
        sizes.clear()
        with case.network.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0]))):
            found[who] = attack(), sum(sizes)

    attacks = {
        "Assay": partial(_left_right, engine, case, norm, "auto"),
        "peer": partial(left_right, case.network, case.images, case.labels, norm, case.budgets[norm]),
    }
    by_apgd = _left_right(engine, case, norm, "apgd") if name in ROBUST else ""
    times = race({who: partial(counted, who, own) for who, own in attacks.items()}, engine.device, 1, warm=False)
    (ours, passes), (theirs, their_passes) = found.values()
    assert ours <= theirs + 1
    return {
        "network": name,
        "budget": f"{case.budgets[norm]} in {norm}",
        "left right by auto": ours,
        "by AutoAttack": theirs,
        "by apgd": by_apgd,
        "passes, auto": f"{passes:,}",
        "fewer by": Ratio(their_passes / passes, 15 * (name in ROBUST)),
        "auto, s": times["Assay"],
        "AutoAttack, s": times["peer"],
        "ratio": Ratio.of(times, "peer", 10 * (name in ROBUST)),
    }


def run(device: torch.device) -> Iterator[Row]:
    """The networks are tiny, and stay on the CPU."""
    logging.getLogger("auto-attack").setLevel(logging.ERROR)
    engine = assay.Engine("cpu", progress=False)
    yield from (_row(engine, name, norm) for name in ROBUST for norm in ("linf", "l2"))
    yield _row(engine, next(iter(MASKED)), "linf")
