"""Lets commands share groups of options, which typer alone would have each command spell out."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

Command = Callable[..., Any]


def with_groups(**groups: Callable[..., Any]) -> Callable[[Command], Command]:
    """Replace each named parameter by its group's parameters, and pass it what the group's function makes of them."""

    def decorate(command: Command) -> Command:
        members = {name: inspect.signature(group).parameters for name, group in groups.items()}

        @functools.wraps(command)
        def grouped(**values: Any) -> Any:
            made = {name: groups[name](**{key: values.pop(key) for key in keys}) for name, keys in members.items()}
            return command(**made, **values)

        own = inspect.signature(command).parameters
        everything = [parameter for name in own for parameter in members.get(name, {name: own[name]}).values()]
        parameters = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in everything]
        grouped.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        grouped.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return grouped

    return decorate
