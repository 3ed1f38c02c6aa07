"""Lets commands share groups of options, which typer alone would have each command spell out."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

Command = Callable[..., Any]


def sections(group: Any) -> dict[str, str | None]:
    """For each of a group's or a command's options that has one, its heading in the help."""
    return getattr(group, "_sections", {})


def section[Group: Callable[..., Any]](heading: str) -> Callable[[Group], Group]:
    """Show a group's options under a heading of their own."""

    def decorate(group: Any) -> Any:
        group._sections = dict.fromkeys(inspect.signature(group).parameters, heading)
        return group

    return decorate


def without(group: Callable[..., Any], *names: str) -> Callable[..., Any]:
    """A group less the options that a command has no use for. Those keep their defaults."""
    parameters = dict(inspect.signature(group).parameters)
    narrowed: Any = functools.partial(group, **{name: parameters.pop(name).default for name in names})
    narrowed.__signature__, narrowed._sections = inspect.Signature(list(parameters.values())), sections(group)
    return narrowed


def only(group: Callable[..., Any], *names: str) -> Callable[..., Any]:
    """A group with just those of its options."""
    return without(group, *(inspect.signature(group).parameters.keys() - names))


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
        headings = {key: sections(groups[name]).get(key) for name, keys in members.items() for key in keys}
        vars(grouped).update(__signature__=inspect.Signature(parameters), _sections=headings)
        grouped.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return grouped

    return decorate
