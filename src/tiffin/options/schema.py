"""Declare a command's options as a dataclass, and derive its public function from that declaration."""

import inspect
import textwrap
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, fields
from functools import wraps
from typing import Any, ParamSpec, TypeVar, dataclass_transform

from tiffin.errors import check_choice, check_range

P = ParamSpec("P")
OptionsT = TypeVar("OptionsT", bound="Options")
ResultT = TypeVar("ResultT")


@dataclass(frozen=True)
class OptionSpec:
    """How one field is documented, validated and exposed on the command line."""

    help: str
    cli_type: Any = None
    """The type that Typer parses; None for an option that only Python accepts."""
    cli_default: Any = None
    """The command line's default, where it differs from Python's."""
    flag: str | None = None
    """By default the field's name, with hyphens."""
    metavar: str | None = None
    bounds: tuple[float, float] | None = None
    choices: Collection[str] | None = None
    validate: Callable[[Any], None] | None = None
    """Raises TiffinError for an invalid value other than None."""
    is_variadic: bool = False


def make_argument(help: str, cli_type: Any, *, metavar: str, is_variadic: bool = False) -> Any:
    """Declare a positional argument. A variadic one holds the tuple of all positional values."""
    return field(metadata={"spec": OptionSpec(help, cli_type, metavar=metavar, is_variadic=is_variadic)})


def make_option(default: Any, help: str, cli_type: Any = None, **spec: Any) -> Any:
    """Declare a keyword option. `spec` takes the remaining fields of `OptionSpec`."""
    return field(default=default, kw_only=True, metadata={"spec": OptionSpec(help, cli_type, **spec)})


@dataclass_transform(frozen_default=True)
class Options:
    """Subclasses become frozen dataclasses whose fields are validated on construction.

    A class that others inherit starts with `_: KW_ONLY`, since type checkers don't see `make_option`'s flag.
    """

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False)(cls)

    def __post_init__(self) -> None:
        for name, spec in get_specs(type(self)).items():
            value = getattr(self, name)
            if value is not None and spec.bounds:
                check_range(get_flag(name, spec), value, *spec.bounds)
            if value is not None and spec.choices:
                check_choice(get_flag(name, spec), value, spec.choices)
            if value is not None and spec.validate:
                spec.validate(value)


def get_specs(options_type: Any) -> dict[str, OptionSpec]:
    return {option.name: option.metadata["spec"] for option in fields(options_type)}


def get_flag(name: str, spec: OptionSpec) -> str:
    return spec.flag or f"--{name.rstrip('_').replace('_', '-')}"


def define_command(
    options_type: Callable[P, OptionsT],
) -> Callable[[Callable[[OptionsT], ResultT]], Callable[P, ResultT]]:
    """Turn `run(options)` into a public function with the signature of `options_type`.

    The docstring gains an `Args` section, before `Returns`, from the options' help texts.
    """
    specs = get_specs(options_type)
    is_variadic = any(spec.is_variadic for spec in specs.values())
    build_options: Callable[..., OptionsT] = options_type

    def decorate(run: Callable[[OptionsT], ResultT]) -> Callable[P, ResultT]:
        @wraps(run, assigned=("__module__", "__name__", "__qualname__"))
        def run_command(*arguments: P.args, **options: P.kwargs) -> ResultT:
            return run(build_options(*([arguments] if is_variadic else arguments), **options))

        parameters = [
            parameter.replace(kind=parameter.VAR_POSITIONAL) if specs[name].is_variadic else parameter
            for name, parameter in inspect.signature(options_type).parameters.items()
        ]
        run_command.__signature__ = inspect.signature(run).replace(parameters=parameters)  # type: ignore[attr-defined]
        summary, heading, sections = (inspect.getdoc(run) or "").partition("\n\nReturns:")
        lines = (
            textwrap.fill(
                f"{parameter.name}: {specs[parameter.name].help}",
                width=100,
                initial_indent=" " * 4,
                subsequent_indent=" " * 8,
            )
            for parameter in parameters
        )
        run_command.__doc__ = f"{summary}\n\nArgs:\n" + "\n".join(lines) + heading + sections
        return run_command

    return decorate
