"""One batch of one set's pairs, through every model. Sources and templates are looked at once, for all of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch

from assay.core.pixels import to_dtype
from assay.data.decode.images import fit
from assay.faces import formulas
from assay.faces.geometry import Images, constant
from assay.faces.pairs import MASKED_SETS
from assay.faces.roles import Faces, Landmarks, Roles
from assay.faces.swappers import Bundle, Swapper, on_template, stretched
from assay.generative.backbones import Extractor

Values = dict[str, torch.Tensor]
REGIONS = ("whole", "eyes")
STRIP = "strip"
"""The column of thumbnails of source, template and result, side by side."""
THUMBNAIL = 160, 160


@dataclass
class Seen:
    """What the networks made of one batch of images. `features` has ``"whole"`` and ``"eyes"``, for FID."""

    images: Images
    faces: Faces | None = None
    landmarks: Landmarks | None = None
    identities: torch.Tensor | None = None
    features: Values = field(default_factory=dict)


def _where(usable: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    return torch.where(usable, values.nan_to_num(torch.inf, torch.inf, torch.inf), torch.nan)


def covered_share(covered: torch.Tensor, outline: torch.Tensor) -> torch.Tensor:
    return (covered & outline).sum(dim=(1, 2, 3)) / outline.sum(dim=(1, 2, 3))


@dataclass(frozen=True, kw_only=True)
class Measurer:
    """`has_masks` says whether each pair of this set has a mask, from its file or from segmentation."""

    set_name: str
    roles: Roles
    extract: Extractor | None
    swappers: Sequence[Swapper]
    has_masks: bool
    norm: str
    pictures: bool

    def __call__(self, ids: Sequence[str], bundles: Sequence[Bundle]) -> Iterator[Values]:
        """A record about the pairs, then one about each model's results, and then the baselines'.

        A value is NaN where its pair cannot be scored for any model, and infinite where a network failed. FID's
        features are under the names in `REGIONS`; the pairs' record has the templates'.
        """
        own = [bundle["template"] for bundle in bundles]
        template, source = self._see(Images.of(own), None), self._see_sources(bundles)
        pairs = {"side": torch.tensor([min(image.shape[1:]) for image in own]), **template.features}
        for role, seen in (("template", template), ("source", source)):
            if seen.faces:
                pairs[f"{role}_faces"] = seen.faces.count
        masks = self._masks(ids, bundles, template) if self.has_masks else None
        pairs |= self._criteria(template, masks)
        before = [self._thumbnails(seen) for seen in (source, template) if self.pictures]

        def compared(result: Seen) -> Values:
            return self._compare(source, template, result, masks, pairs) | result.features

        yield pairs

        for swapper in self.swappers:
            given = swapper.results(bundles)
            fitted = [
                on_template(image, frame, f"The result of {swapper.name!r} for {name}")
                for name, image, frame in zip(ids, given, own, strict=True)
            ]
            record = compared(result := self._see(Images.of(fitted), template))
            changed = [image.shape != other.shape for image, other in zip(given, fitted, strict=True)]
            record["resized"] = torch.tensor(changed)
            if self.pictures:
                record[STRIP] = torch.cat([*before, self._thumbnails(result)], dim=3).flatten(1)
            yield record
        yield compared(template)
        copies = [stretched(bundle["source"], bundle["template"].shape[1:]) for bundle in bundles]
        yield compared(self._see(Images.of(copies), template))

    @staticmethod
    def _thumbnails(seen: Seen) -> torch.Tensor:
        return to_dtype(seen.images.letterboxed(THUMBNAIL)[0], torch.uint8)

    def _see_sources(self, bundles: Sequence[Bundle]) -> Seen:
        seen = Seen(Images.of([bundle["source"] for bundle in bundles]))
        if self.set_name == "natural" and self.roles.has("detection", "recognition"):
            seen.faces = self.roles.detect(seen.images)
            seen.identities = self.roles.identities(seen.images, seen.faces)
        return seen

    def _see(self, images: Images, template: Seen | None) -> Seen:
        """Templates, or results at their templates' sizes. Only `natural` looks for the face in a result."""
        roles, seen = self.roles, Seen(images)
        if roles.has("detection") and (template is None or self.set_name == "natural"):
            seen.faces = roles.detect(images, template.faces if template else None)
            if roles.has("landmarks") and self.set_name != "pose":
                seen.landmarks = roles.landmarks(images, seen.faces)
            if roles.has("recognition") and self.set_name == "natural":
                seen.identities = roles.identities(images, seen.faces)
        if self.extract and self.set_name not in MASKED_SETS:
            backbone = self.extract.backbone
            whole = images.each(lambda _, pixels: backbone.resized(fit(pixels, backbone.reading)))
            seen.features["whole"] = self.extract(whole)
            if landmarks := (template or seen).landmarks:
                eyes = landmarks.eyes(images, (whole.shape[2], whole.shape[3]))
                seen.features["eyes"] = self.extract(fit(eyes, backbone.network.preprocessing))
        return seen

    def _masks(self, ids: Sequence[str], bundles: Sequence[Bundle], template: Seen) -> Images:
        """The occluder, or the visible face: from each pair's file if it has one, and else by segmentation."""
        files = [
            on_template(bundle["mask"], bundle["template"], f"The mask of {name}")
            if "mask" in bundle
            else torch.zeros_like(bundle["template"])
            for name, bundle in zip(ids, bundles, strict=True)
        ]
        levels = [(rows, pixels.amax(dim=1, keepdim=True)) for rows, pixels in Images.of(files).groups]
        masks = [(rows, (own > own.amax(dim=(2, 3), keepdim=True) / 2).float()) for rows, own in levels]
        if all("mask" in bundle for bundle in bundles):
            return Images(masks)
        assert template.faces
        frames, found = template.faces.frames(), self.roles.visible(template.images, template.faces)
        if template.landmarks:
            found = template.landmarks.outline(frames) & ~found
        wanted = constant(["mask" not in bundle for bundle in bundles], found) & template.faces.found
        made = template.images.pasted(frames, found & wanted[:, None, None, None])
        return Images(
            [(rows, own + new.nan_to_num(0)) for (rows, own), (_, new) in zip(masks, made.groups, strict=True)]
        )

    def _criteria(self, template: Seen, masks: Images | None) -> Values:
        values = {"mask_share": masks.each(lambda _, own: own.mean(dim=(1, 2, 3)))} if masks else {}
        if not (faces := template.faces):
            return values
        if self.set_name == "pose" and self.roles.has("pose"):
            yaw, pitch = _where(faces.found[:, None], self.roles.angles(template.images, faces)).unbind(dim=1)
            values |= {"yaw": yaw, "pitch": pitch}
        if masks and template.landmarks:
            outline = template.landmarks.outline(faces.frames())
            covered = masks.cut(faces.frames(), (outline.shape[2], outline.shape[3])) > 0.5
            values["covered"] = torch.where(faces.found, covered_share(covered, outline), torch.nan)
        return values

    def _compare(self, source: Seen, template: Seen, result: Seen, masks: Images | None, pairs: Values) -> Values:
        values: Values = {}
        if result.features:
            values["feature_distance"] = (result.features["whole"] - template.features["whole"]).square().sum(dim=1)
        if masks:
            groups = zip(template.images.groups, result.images.groups, masks.groups, strict=True)
            errors = Images([(own[0], formulas.masked_error(own[1], new[1], mask[1])) for own, new, mask in groups])
            values["mse"] = _where(pairs["mask_share"] > 0, errors.each(lambda _, error: error))
            values["mse_in_mask"] = values["mse"] / pairs["mask_share"]
        if self.set_name != "natural" or not (result.faces and template.faces):
            return values
        values["faces"], found = result.faces.count, result.faces.found
        if source.faces and result.identities is not None:
            usable = source.faces.found & template.faces.found
            assert source.identities is not None and template.identities is not None
            cosines = [(result.identities * own).sum(dim=1) for own in (source.identities, template.identities)]
            values["identity"] = _where(usable, formulas.identity(cosines[0], cosines[1], found))
            values["source_similarity"], values["template_similarity"] = (_where(usable & found, c) for c in cosines)
        if result.landmarks and template.landmarks:
            shifts = result.landmarks.expressive() - template.landmarks.expressive()
            shifts = torch.view_as_real(shifts / template.faces.extent.abs()[:, None])
            values["expression"] = _where(template.faces.found, formulas.expression(shifts, found, self.norm))
        return values
