"""Reads the outlines that VGG Image Annotator (VIA) and COCO files hold."""

import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from tumorboard.errors import TumorboardError

MAX_OUTLINE_BYTES = 256 * 2**20
_NAME_KEYS = ("label", "class", "category", "type", "name")


@dataclass(frozen=True)
class Outline:
    name: str | None
    shape: Any
    """VIA's `shape_attributes` or COCO's `segmentation`, which is checked when it is drawn."""


@dataclass(frozen=True)
class OutlinedPicture:
    listed_in: Path
    filename: str
    outlines: tuple[Outline, ...]
    shape: tuple[int, int] | None = None
    """The height and width of the picture that was drawn on, which COCO records."""
    file_size: int | None = None
    """Its size in bytes, which VIA records."""


class _ViaRegion(BaseModel):
    shape_attributes: dict[str, Any]
    region_attributes: dict[str, Any] = {}


class _ViaPicture(BaseModel):
    filename: str
    size: int | str | None = None
    regions: list[_ViaRegion] | dict[str, _ViaRegion]  # VIA 1 numbers them in a mapping.


class _Via(BaseModel):
    pictures: dict[str, _ViaPicture]


class _CocoModel(BaseModel, coerce_numbers_to_str=True):
    """VIA's COCO export gives one id as a number in one place and as text in another."""


class _CocoPicture(_CocoModel):
    id: str
    file_name: str
    height: int | None = None
    width: int | None = None


class _CocoAnnotation(_CocoModel):
    image_id: str
    category_id: str | None = None
    segmentation: Any = None


class _CocoCategory(_CocoModel):
    id: str
    name: str


class _Coco(BaseModel):
    images: list[_CocoPicture]
    annotations: list[_CocoAnnotation]
    categories: list[_CocoCategory] = []


def read_outline_file(path: Path, name: str) -> list[OutlinedPicture]:
    """Empty for a JSON file of another kind."""
    content = _read_json(path, name)
    if not isinstance(content, dict):
        return []
    via = content.get("_via_img_metadata", content)
    try:
        if {"images", "annotations"} <= content.keys():
            return _coco_pictures(path, name, _Coco.model_validate(content))
        if isinstance(via, dict) and any(
            isinstance(each, dict) and {"filename", "regions"} <= each.keys()
            for each in via.values()
        ):
            return _via_pictures(path, _Via.model_validate({"pictures": via}))
    except ValidationError as error:
        detail = error.errors()[0]
        where = ".".join(map(str, detail["loc"]))
        raise TumorboardError(f"{name}: {where}: {detail['msg']}. Export it again.") from error
    return []


def _read_json(path: Path, name: str) -> Any:
    try:
        if path.stat().st_size > MAX_OUTLINE_BYTES:
            raise TumorboardError(
                f"{name}: is past the limit of {MAX_OUTLINE_BYTES // 2**20} MiB. Split it."
            )
        return json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except OSError as error:
        raise TumorboardError(f"{name}: {error.strerror}. Check the file.") from error
    except (ValueError, RecursionError) as error:
        raise TumorboardError(f"{name}: is not valid JSON: {error}. Export it again.") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if key in content and content[key] != value:
            raise ValueError(f"'{key}' is given twice")
        content[key] = value
    return content


def _via_pictures(path: Path, via: _Via) -> list[OutlinedPicture]:
    pictures = []
    for each in via.pictures.values():
        regions = each.regions.values() if isinstance(each.regions, dict) else each.regions
        outlines = tuple(Outline(_via_name(region), region.shape_attributes) for region in regions)
        size = int(str(each.size)) if str(each.size).isdecimal() else None
        # VIA lists every picture that was opened, so no outline need not mean no lesion.
        if outlines:
            pictures.append(OutlinedPicture(path, each.filename, outlines, file_size=size or None))
    return pictures


def _via_name(region: _ViaRegion) -> str | None:
    attributes = {key.strip().casefold(): value for key, value in region.region_attributes.items()}
    named = [attributes[key] for key in _NAME_KEYS if key in attributes]
    if not named and len(attributes) == 1:
        named = [*attributes.values()]
    value = named[0] if named else ""
    if isinstance(value, dict):  # Tick boxes.
        value = " ".join(sorted(option for option, ticked in value.items() if ticked))
    return str(value).strip() or None if value is not None else None


def _coco_pictures(path: Path, name: str, coco: _Coco) -> list[OutlinedPicture]:
    if coco.annotations and not any(each.segmentation for each in coco.annotations):
        raise TumorboardError(f"{name}: holds boxes but no outlines. Export it with polygons.")
    filenames: dict[str, str] = {}
    for picture in coco.images:
        if filenames.setdefault(picture.id, picture.file_name) != picture.file_name:
            raise TumorboardError(f"{name}: two images have the id {picture.id}. Renumber them.")
    names = {category.id: category.name.strip() for category in coco.categories}
    outlines = defaultdict(list)
    for each in coco.annotations:
        if each.image_id not in filenames:
            raise TumorboardError(
                f"{name}: an annotation has the image_id '{each.image_id}', but no image has that "
                "id. Export it again."
            )
        category = names.get(each.category_id or "") or each.category_id
        outlines[each.image_id].append(Outline(category, each.segmentation))
    return [
        OutlinedPicture(
            path,
            each.file_name,
            tuple(outlines[each.id]),
            (each.height, each.width) if each.height and each.width else None,
        )
        for each in coco.images
        if coco.annotations  # A list of pictures to predict says nothing of their lesions.
    ]
