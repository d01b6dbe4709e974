"""The options of every command that reads diaries."""

from dataclasses import KW_ONLY
from pathlib import Path
from typing import Any

from tiffin.options import common
from tiffin.options.schema import Options, make_argument, make_option

NONE = "none"
EACH_SHEET = "each"
DATE_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


def _make_column_field(content: str) -> Any:
    return make_option(None, f"The diary's {content} column: a name, a number from 1, or none.", str)


def _make_diaries_field() -> Any:
    help = "Diary files or directories. Python also takes a Diary, a data frame, records or {person: foods}."
    return make_argument(help, list[Path], metavar="DIARY...", is_variadic=True)


class ReadOptions(Options):
    """Overrides for what the diary reader infers."""

    _: KW_ONLY
    food_column: str | int | None = make_option(
        None, "The diary's food column: a name or a number from 1; or several, such as 2,3,4.", str
    )
    person_column: str | int | None = _make_column_field("person")
    date_column: str | int | None = _make_column_field("date")
    time_column: str | int | None = _make_column_field("time")
    meal_column: str | int | None = _make_column_field("meal")
    date_order: str | None = make_option(
        None, "dmy, mdy or ymd: how to parse a date such as 01/02/2024.", str, choices=DATE_ORDERS
    )
    separator: str | None = make_option(
        None, "Characters that separate several foods in one cell, such as '+,', or none.", str
    )
    header: bool | None = make_option(
        None, "Whether the first row is a header.", bool, flag="--header/--no-header"
    )
    keep_years: bool = make_option(False, "Don't correct a year that is an outlier.", bool)
    encoding: str | None = common.make_encoding_field()
    sheet: str | None = make_option(None, "A workbook's sheet, or 'each' for one person per sheet.", str)


class DiaryOptions(ReadOptions):
    """For commands whose positional arguments are diaries."""

    diaries: Any = _make_diaries_field()
