"""Real detection and landmarks, with networks simple enough to know the answers in the other roles."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch import nn

import assay
from assay.faces import formulas
from assay.faces.pairing import choose
from assay.faces.pairs import open_pairs
from tests import browser, ranks, toys
from tests import faces as real

ENGINE = assay.Engine("cpu")
SIDE = 256
GREEN = np.s_[140:200, 90:170]


def grid():
    return assay.Model(nn.Sequential(nn.AdaptiveAvgPool2d(3), nn.Flatten()), size=24, mean=0.5, std=0.5)


def not_green(crops):
    return 0.5 - (crops[:, 1:2] - crops[:, :1])


def darken(sources, templates):
    return templates.mul_(0.8)


class Scene:
    """Three people's fronts, ``a`` to ``c``; ``covered`` is ``a`` behind a green card, and ``mask`` that card."""

    def __init__(self, shared, root):
        self.root, self.weights = root, real.weights_folder(shared, root)
        for name, file in zip("abc", sorted(shared.glob("faces/*neutral_front.jpg")), strict=False):
            Image.open(file).resize((SIDE, SIDE)).save(root / f"{name}.png")
        covered, mask = self.pixels("a"), np.zeros((SIDE, SIDE), np.uint8)
        covered[GREEN], mask[GREEN] = (0, 255, 0), 1
        wide = np.hstack([self.pixels("a"), np.pad(self.pixels("b")[::2, ::2], ((0, SIDE // 2), (0, 0), (0, 0)))])
        for name, pixels in {"covered": covered, "mask": mask, "blank": 0 * mask, "two": wide}.items():
            Image.fromarray(pixels).save(root / f"{name}.png")
        self.options = {"root": root, "weights": root, "network": grid(), "face_networks": {"recognition": grid()}}

    def pixels(self, name):
        return np.array(Image.open(self.root / f"{name}.png"))

    def pairs(self, *rows):
        cells = [
            [f"{at:02}", own[0], *(f"{name}.png" for name in own[1:])] for at, own in enumerate(map(str.split, rows))
        ]
        return pd.DataFrame([[*own, ""][:5] for own in cells], columns=["id", "set", "source", "template", "mask"])

    def results(self, folder, *names):
        folder.mkdir()
        for at, name in enumerate(names):
            (folder / f"{at:02}.PNG").symlink_to(self.root / f"{name}.png")
        return folder

    def score(self, rows, models, engine=ENGINE, **options):
        return engine.face_swap(self.pairs(*rows), models, **self.options | options)


@pytest.fixture(scope="module")
def scene(shared, tmp_path_factory):
    return Scene(shared, tmp_path_factory.mktemp("scene"))


NATURAL = "natural b a", "natural c b", "natural a c"


def test_scores_follow_their_definitions(scene, tmp_path, device):
    def shift(sources, templates):
        return templates.roll(4, dims=3)

    rows = (*NATURAL, "occlusion a covered mask", "pose a b mask")
    result = scene.score(rows, {"dark": darken, "shift": shift}, assay.Engine(device))
    metrics, share = result.metrics, 60 * 80 / SIDE**2
    assert metrics["occlusion_in_mask/dark"] == pytest.approx(0.2**2 / 3, rel=1e-4)
    assert metrics["occlusion/dark"] == pytest.approx(share * 0.2**2 / 3, rel=1e-4)
    assert metrics["pose/dark"] == pytest.approx(share * np.mean((0.2 * scene.pixels("b")[GREEN] / 255) ** 2), rel=1e-4)

    templates = torch.stack([real.read(scene.root / f"{name}.png") for name in "abc"]) / 255
    assert metrics["natural_fid/dark"] == pytest.approx(
        ENGINE.fid(templates, 0.8 * templates, network=grid()).metrics["fid"], rel=1e-3
    )
    assert metrics["naturalness/dark"] == metrics["natural_fid/dark"] + 0.2 * metrics["natural_eye_fid/dark"]
    diagonals = real.see(scene.weights, list(templates))[0].extent.abs()
    assert metrics["expression/shift"] == pytest.approx(float(((4 / diagonals) ** 2 / 2).mean()), rel=0.15)
    assert metrics["identity/copy template"] + metrics["identity/copy source"] == pytest.approx(2, abs=1e-4)

    own = result.table.set_index("model").loc["dark"]
    worst, best = metrics["identity/copy template"], metrics["identity/copy source"]
    mapped = [np.clip((worst - own["identity"]) / (worst - best), 0, 1)] + [
        1 / (1 + own[score] / scale)
        for score, scale in {"naturalness": 25, "occlusion": 1e-3, "pose": 2e-3, "expression": 2e-4}.items()
    ]
    assert [own["total"], own["balanced"]] == pytest.approx([np.mean(mapped), np.prod(mapped) ** (1 / 5)], abs=1e-3)
    identity = result.tables["mapped"].set_index("model")["identity"]
    assert identity[["copy template", "copy source"]].tolist() == [0, 1] and metrics["balanced/copy template"] == 0
    assert metrics["high_res/dark"] is None and result.undefined["high_res/dark"] == "the pairs have no high_res set"
    assert result.tables["sets"]["fail_criteria"].tolist() == [0, 0, 0, 1] and len(result.samples) == 4 * 5
    assert any("In 1 pair (04), the pose set's criteria" in note for note in result.notes)
    assert any(note.startswith("dark hardly swaps faces") for note in result.notes)
    l1 = scene.score(NATURAL, {"shift": shift}, expression="l1", network=None)
    assert l1.metrics["expression/shift"] == pytest.approx(float((2 / diagonals).mean()), rel=0.2)


def test_segmentation_finds_the_occluder_and_the_face(scene):
    def repaint(sources, templates):
        return torch.where(not_green(templates) < 0, 0, templates)

    def background(sources, templates):
        templates[..., :20] = 0
        return templates

    rows = "occlusion a covered", "occlusion a covered mask", "pose a covered", "pose a blank"
    result = scene.score(
        rows, {"repaint": repaint, "background": background}, face_networks={"segmentation": not_green}
    )
    found, exact, pose, blank = result.samples.query("model == 'repaint'")["mse_in_mask"]
    assert [found, exact] == pytest.approx([1 / 3] * 2, rel=0.05) and pose < 0.003 and np.isnan(blank)
    assert result.metrics["occlusion/background"] == result.metrics["pose/background"] == 0
    covered = result.tables["pairs"]["covered"]
    assert 0.3 < covered[0] == pytest.approx(covered[1], abs=0.03)


def test_a_missing_network_gives_null_with_its_reason(scene, tmp_path):
    rows = (*NATURAL, "occlusion a covered mask", "pose a b")
    result = scene.score(rows, {"dark": darken}, network="inception", face_networks=None)
    for score, file in {"identity": "sface", "naturalness": "pt_inception", "pose": "epoch_16_best"}.items():
        assert result.metrics[f"{score}/dark"] is None and file in result.undefined[f"{score}/dark"]
    assert result.metrics["occlusion/dark"] > 0 and result.metrics["expression/dark"] > 0
    assert any("Without identity" in note for note in result.notes) and "identity (n/a)" in result.html()
    nothing = scene.score(NATURAL, {"dark": darken}, network="inception", weights=tmp_path)
    assert nothing.metrics["balanced/dark"] is None and "No score could be taken" in nothing.html()


def test_no_face_and_several_faces_are_counted(scene, tmp_path):
    rows = "natural b a", "natural blank b", "natural a blank", "natural c two"
    result = scene.score(rows, {"m": scene.results(tmp_path / "m", "blank", "b", "a", "two")})
    own = result.samples.query("model == 'm'")
    assert own["identity"].isna().tolist() == [False, True, True, False] and own["identity"][0] == 2
    np.testing.assert_allclose(own["expression"], [0.01, 0, np.nan, 0], atol=1e-8)
    assert own["faces"].tolist() == [0, 1, 1, 2] and result.metrics["no_face/m"] == 1
    assert result.metrics["expression/m"] == pytest.approx(0.01 / 3)
    for text, name in {
        "no face in m's": 0,
        "no face in the source": 1,
        "no face in the template": 2,
        "several faces in m's": 3,
        "several faces in the source or": 3,
    }.items():
        assert any(note.startswith(f"In 1 pair (0{name}),") and text in note for note in result.notes)


def test_one_pair_and_a_smaller_result(scene):
    result = scene.score(NATURAL[:1], {"small": lambda sources, templates: nn.functional.avg_pool2d(templates, 2)})
    assert result.metrics["naturalness/small"] is None and "at least two" in result.undefined["naturalness/small"]
    assert result.metrics["expression/small"] < 1e-4 and any("was resized" in note for note in result.notes)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (["a", "b"], "no result for 1 of the 3 pairs: 02"),
        (["a", "two", "c"], "The result of 'm' for 01 is 384 x 256, but its template is 256 x 256"),
        (["a", "broken", "c"], r"cannot be read:\n.*01.PNG: not an image in a supported format$"),
        (lambda sources, templates: 2 * templates - 1, r"results of 'm' cannot be used. .*not \[0, 1\].$"),
        (lambda sources, templates: templates[:1], r"must give \(3, 3, height, width\)"),
        (3, "a folder of results or a function"),
    ],
)
def test_bad_results(scene, tmp_path, model, message):
    (scene.root / "broken.png").write_text("no image")
    model = scene.results(tmp_path / "m", *model) if isinstance(model, list) else model
    with pytest.raises(assay.InputError, match=message):
        scene.score(NATURAL, {"m": model}, out=tmp_path / "run", face_networks={"detection": None})
    assert not (tmp_path / "run").exists()


def test_a_network_that_gives_nan_is_an_error(scene):
    with pytest.raises(assay.InputError, match="NaN or infinite outputs for the identity of 00"):
        scene.score(
            NATURAL[:1], {"m": darken}, face_networks={"recognition": lambda crops: crops.flatten(1) * torch.nan}
        )


def test_sources_and_templates_are_looked_at_once_for_all_models(scene):
    def looks(models):
        counts = []
        counting = assay.Model(
            lambda crops: counts.append(len(crops) * (not toys.is_probe())) or crops.flatten(1), size=8
        )
        scene.score(
            NATURAL[:1], dict.fromkeys(models, darken), network=counting, face_networks={"recognition": counting}
        )
        return sum(counts)

    # An identity, and whole and eye features, for each of the template, the copied source and the results.
    assert (looks("a"), looks("abc")) == (1 + 3 * 3, 1 + 3 * 5)


def shared_scores(scene, rows, models):
    return [scene.score(own, models, assay.Engine("cpu", distributed=True)) for own in (rows, rows[:2])]


@pytest.mark.slow
def test_shares_loaders_and_running_out_of_memory_change_nothing(scene, tmp_path):
    def cramped(sources, templates):
        if len(sources) > 1:
            raise torch.OutOfMemoryError
        return darken(sources, templates)

    rows = *NATURAL, "natural c two", "occlusion a covered mask", "pose a b mask"
    models = {"m": scene.results(tmp_path / "m", "b", "b", "a", "two", "a", "c"), "dark": darken}
    whole = scene.score(rows, models)
    merged, few = ranks.results(3, shared_scores, scene, rows, models)[2]
    pd.testing.assert_frame_equal(few.samples, scene.score(rows[:2], models).samples, atol=1e-4)
    stops, options = iter([False, False, False, True]), {"out": tmp_path / "run", "run_id": "1"}

    def stopping(sources, templates):
        if next(stops, False):
            raise KeyboardInterrupt
        return darken(sources, templates)

    with pytest.raises(KeyboardInterrupt):
        scene.score(rows, models | {"dark": stopping}, assay.Engine("cpu", batch_size=1), **options)
    assert any((tmp_path / "run/parts").iterdir())
    resumed = scene.score(rows, models, **options)
    for other in (merged, resumed, scene.score(rows, models | {"dark": cramped}, assay.Engine("cpu", loader="dali"))):
        assert (other.undefined, other.notes) == (whole.undefined, whole.notes)
        pd.testing.assert_frame_equal(other.table, whole.table, rtol=1e-3, atol=1e-6)
        pd.testing.assert_frame_equal(other.samples, whole.samples, atol=1e-4)
    assert merged.pictures["jpeg"].tolist() == whole.pictures["jpeg"].tolist()
    worst = whole.samples.query("model == 'm'").nlargest(3, "identity")["id"].tolist()
    assert whole.pictures.query("section == 'identity' and heading == 'm'")["remark"].tolist() == worst


def test_the_command_and_its_run_folder(scene, cli, tmp_path):
    scene.pairs(*NATURAL[:2]).to_csv(tmp_path / "pairs.csv", index=False)
    line = (
        "face-swap", tmp_path / "pairs.csv", scene.results(tmp_path / "=<i>", "b", "c"), f"dark={__file__}:darken",
        "--root", scene.root, "--weights", scene.weights, "--network", f"{__file__}:grid",
        "--score-weight", "identity=3",
        "--face-network", f"recognition={__file__}:grid", "--no-pictures", "--run-id", "1", "--out", tmp_path / "run",
    )  # fmt: skip
    code, out, _ = cli(*line, "--json")
    expected = scene.score(NATURAL[:2], {"=<i>": tmp_path / "=<i>", "dark": darken}, score_weights={"identity": 3})
    assert code == 0 and json.loads(out) == expected.metrics
    saved, report = assay.load(tmp_path / "run"), (tmp_path / "run/report.html").read_text()
    assert saved.html() == report and "<i>" not in report and "<img" not in report and str(tmp_path) not in report
    assert "'=<i>" in (tmp_path / "run/table.csv").read_text() and saved.samples.equals(expected.samples)
    assert str(saved) in cli(*line)[1] and "differs in expression" in cli(*line, "--expression", "l1")[2]


def test_the_builder_segments_and_says_what_it_lacks(scene, cli, tmp_path):
    for path, name in {"=x/1": "a", "=x/2": "covered", "y/1": "b", "y/2": "two", "y/3": "blank"}.items():
        (tmp_path / "people" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "people" / f"{path}.png").symlink_to(scene.root / f"{name}.png")
    ENGINE.face_sets(
        tmp_path / "people", tmp_path / "sets", weights=scene.weights, face_networks={"segmentation": not_green}
    )
    pairs = open_pairs(tmp_path / "sets/pairs.csv", None).rows
    assert pairs["set"].tolist() == ["natural", "natural", "occlusion"] and pairs["source_person"][2] == "=x"
    mask = np.array(Image.open(tmp_path / "sets" / pairs["mask"][2])) > 0
    assert mask[GREEN].sum() > max(0.97 * mask.sum(), 1500)
    assert pd.read_csv(tmp_path / "sets/faces.csv")["faces"].tolist() == [1, 1, 1, 2, 0]

    line = "face-sets", tmp_path / "people", tmp_path / "again", "--weights", scene.weights
    assert "no detection network" in cli(*line[:4], tmp_path)[2] and not (tmp_path / "again").exists()
    code, out, _ = cli(*line, "--size", "natural=1")
    assert code == 0 and "natural: 1 pair of" in out and "Not built, since there is no segmentation network" in out
    assert "already holds other files" in cli(*line)[2]


@given(
    st.lists(
        st.tuples(
            st.sampled_from("xyz"),
            st.integers(0, 2),
            st.sampled_from([200, 300, 1024]),
            st.sampled_from([0, -70]),
            st.sampled_from([0, 40]),
            st.sampled_from([0, 0.5]),
        ),
        min_size=1,
        max_size=40,
    ),
    st.booleans(),
)
def test_chosen_pairs_meet_their_criteria(rows, occluders):
    faces = pd.DataFrame(rows, columns=["person", "faces", "side", "yaw", "pitch", "covered"])
    faces["path"], draws = faces.index.astype(str), np.random.default_rng(0).random(len(faces))
    chosen = choose(faces, draws, dict.fromkeys(formulas.SETS.values(), 5), occluders)
    assert not chosen.duplicated(["set", "template"]).any() and (chosen["set"].value_counts() <= 5).all()
    for pair in chosen.itertuples():
        source, template = faces.loc[pair.source], faces.loc[pair.template]
        assert pair.source != pair.template and source.faces == template.faces == 1
        assert not (source.yaw or source.pitch or source.covered)
        assert (source.person == template.person) == (pair.set in ("occlusion", "pose"))
        assert bool(template.yaw or template.pitch) == (pair.set == "pose")
        assert min(source.side, template.side) >= {"natural": 256, "high_res": 1024}.get(pair.set, 0)
        assert pair.set == "pose" or bool(template.covered) + pair.occluder == (pair.set == "occlusion")


@given(st.lists(st.floats(0, 3), min_size=6, max_size=6), st.sampled_from(list(formulas.SETS)))
def test_totals_fall_with_any_score(values, worse):
    def totals(extra):
        scores = zip(formulas.SETS, values, strict=True)
        mapped = {name: formulas.mapped(name, value + extra * (name == worse), "mse") for name, value in scores}
        return formulas.totals(mapped, formulas.checked_weights({"pose": 2}))

    (total, balanced), after = totals(0), totals(0.5)
    assert 0 <= balanced <= total + 1e-12 <= 1 + 1e-9 and after[0] <= total and after[1] <= balanced


def test_a_table_as_a_spreadsheet_saves_it(scene, tmp_path):
    scene.pairs("natural b a", "high_res a b", "pose a b mask").to_csv(tmp_path / "clean.csv", index=False)
    lines = (
        "Swap test;;;;",
        "",
        " ID ;Set;Template;SOURCE;Mask",
        "00;Natural;.\\a.png;b.png;",
        ";;;;",
        "01;High-Res; b.png;a.png",
        "02;pose ;b.png;a.png;mask.png",
    )
    (tmp_path / "saved.csv").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    assert open_pairs(tmp_path / "saved.csv", scene.root).rows.equals(
        open_pairs(tmp_path / "clean.csv", scene.root).rows
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,set,source,target\n1,pose,a.png,b.png", "no column called 'template'; it begins 'id,set,source,target'.$"),
        ("id,source,template\n1,a.png,b.png", "needs the columns id, set, source, template"),
        ("id,set,source,template\n", "lists no pairs"),
        ("id,set,source,template\n1,pose,,b.png", "no source in row 2"),
        ("id,set,source,template\n1,poses,a.png,b.png", "row 2 .* 'poses'. Did you mean 'pose'"),
        ("id,set,source,template\n1,pose,a.png,b.png\n1,natural,a.png,b.png", "several pairs with the id 1"),
        ("id,set,source,template,mask\n1,pose,a.png,b.png,z.png", "1 mask file that cannot be found: z.png"),
    ],
)
def test_bad_tables(scene, tmp_path, text, message):
    (tmp_path / "pairs.csv").write_text(text)
    with pytest.raises(assay.InputError, match=message):
        ENGINE.face_swap(tmp_path / "pairs.csv", {"m": darken}, **scene.options)


def test_compile_reaches_every_network_and_the_model(scene, monkeypatch):
    ran = []
    monkeypatch.setattr(torch, "compile", lambda function: lambda *inputs: ran.append(function) or function(*inputs))
    result = scene.score(NATURAL[:1], {"dark": darken}, assay.Engine("cpu", compile=True))
    assert darken in ran and len(set(ran)) == 5 and result.settings["compile"]
    assert "But dark hardly swaps faces" in result.html() and "high res, occlusion and pose could not" in result.html()


@pytest.mark.slow
def test_the_report_fits_the_page(scene):
    models = {f"a_long_name_of_a_checkpoint_{'x' * 50}_{number}": darken for number in range(3)}
    html = scene.score((*NATURAL, "occlusion a covered mask", "pose a b mask"), models).html()
    with browser.open_page() as page:
        assert browser.faults(page, html) == {}
