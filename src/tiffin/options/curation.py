"""The options of `tiffin select` and `tiffin audit`."""

from dataclasses import KW_ONLY
from pathlib import Path
from typing import TYPE_CHECKING

from tiffin.options import common
from tiffin.options.schema import make_option
from tiffin.outputs import PathLike

if TYPE_CHECKING:
    from tiffin.models.model_storage import Model
    from tiffin.photos.find import PhotoSource
    from tiffin.teachers.load import TeacherSource
    from tiffin.teachers.menu import MenuSource

MAX_SELECTION_COUNT = 20_000


class CurationOptions(common.DeviceOptions):
    _: KW_ONLY
    teacher: "TeacherSource | None" = make_option(
        None, "An open_clip model (hf-hub:OWNER/NAME) or any ENCODER. By default, SigLIP 2 B/16.", str
    )
    seed: int = common.make_seed_field()
    encoding: str | None = common.make_encoding_field()


class SelectOptions(CurationOptions):
    photos: "PhotoSource" = common.make_photos_field()
    count: int = make_option(100, "The number of photos to select.", int, bounds=(1, MAX_SELECTION_COUNT))
    classes: "MenuSource | None" = make_option(
        None, "Class names, one per line or in a table, for suggesting labels.", Path, metavar="NAMES"
    )
    labels: "PhotoSource | None" = make_option(
        None, "The photos labelled so far, such as a filled-in selection.csv.", Path, metavar="DATASET"
    )
    model: "PathLike | Model | None" = make_option(
        None, "A classifier. Photos that it is uncertain about are preferred.", Path, metavar="MODEL"
    )
    out: PathLike | None = common.make_out_field("selection")


class AuditOptions(CurationOptions):
    dataset: "PhotoSource" = common.make_dataset_field()
    out: PathLike | None = common.make_out_field("audit")
