"""A subcommand: its help comes in sections, and Assay's messages name its own options.

The library words a message once, for both kinds of user, as in ``--split (assay.Data(split=...))``, or else in
Python's terms alone, as in ``batch_size must be``. They are put into the terms of the running command here.
"""

import re
from collections import defaultdict
from contextvars import ContextVar
from typing import Any

from typer.core import TyperCommand

from assay.cli.groups import sections
from assay.core.errors import InputError, listing

_FLAG = r"(?<![\w/'\"-])--[a-z][a-z-]*"
_ARGUMENTS = r"(?:[^()]|\([^()]*\))*"
_TWIN = re.compile(rf"({_FLAG})((?: [^\s(]+){{0,3}}) \((?:assay\.\w+\({_ARGUMENTS}\)|\w+={_ARGUMENTS})\)")
_CALL = re.compile(rf"(?<!\()assay\.(?:Model|Engine)\(({_ARGUMENTS})\)")
_KEYWORD = re.compile(r"(?<![\w/\\.'\"(-])(?<![:,] )([a-z]+(?:_[a-z]+)*)(=True|=|(?![\w/\\'\",-]|\.\w))")
_SUBJECT_OF = re.compile(r" (must|takes|needs|appl(y|ies)|is|has|gives|names|and)\b")

_RUNNING: ContextVar["Command"] = ContextVar("command")


def in_its_words(text: str) -> str:
    """A note of the library's, for the command that is running."""
    return _RUNNING.get().reworded(text)


class Command(TyperCommand):
    _given: frozenset[str] = frozenset()
    """The words on the command line."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        self._given = frozenset(word.partition("=")[0] for word in args)
        return super().parse_args(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        rows: dict[str, list[tuple[str, str]]] = defaultdict(list, Arguments=[], Options=[])
        for parameter in self.get_params(ctx):
            heading = sections(self.callback).get(parameter.name or "") or "Options"
            if row := parameter.get_help_record(ctx):
                rows["Arguments" if parameter.param_type_name == "argument" else heading].append(row)
        for heading in filter(rows.get, rows):
            with formatter.section(heading):
                formatter.write_dl(rows[heading])

    def invoke(self, ctx: Any) -> Any:
        _RUNNING.set(self)
        try:
            return super().invoke(ctx)
        except InputError as error:
            text = self.reworded(str(error))
            raise InputError(text + self._on_foreign_flags(text)) from error

    @property
    def _flags(self) -> set[str]:
        return {flag for parameter in self.params for flag in (*parameter.opts, *parameter.secondary_opts)}

    def _flag(self, keyword: str) -> str | None:
        """The option for a Python argument. One that is repeated has its name in the singular."""
        flag = "--" + keyword.replace("_", "-")
        return next((own for own in (flag, flag.removesuffix("s")) if own in self._flags), None)

    def _without_twin(self, found: re.Match[str]) -> str:
        return found[1] + found[2] if found[1] in self._flags else found[0]

    def _call_as_flags(self, found: re.Match[str]) -> str:
        """``assay.Model(model, task='detection')`` becomes ``--task detection``."""
        keywords = [(self._flag(name), value) for name, value in re.findall(r"(\w+)=(?:'(\w+)')?", found[1])]
        if not keywords or not all(flag for flag, _ in keywords):
            return found[0]
        return " and ".join(f"{flag} {value}".rstrip() for flag, value in keywords)

    def _keyword_as_flag(self, found: re.Match[str]) -> str:
        """A word such as ``threshold`` is also plain English. It counts where it begins a sentence about its option."""
        word, flag = found[1], self._flag(found[1])
        before, after = found.string[: found.start()], found.string[found.end() :]
        is_subject = flag in self._given and before[-2:] in ("", ". ") and _SUBJECT_OF.match(after)
        if not flag or word in self._given or not ("_" in word or found[2] or is_subject):
            return found[0]
        return flag + " " * (found[2] == "=")

    def reworded(self, text: str) -> str:
        """What this command has no option for stays as it is."""
        text = _CALL.sub(self._call_as_flags, _TWIN.sub(self._without_twin, text))
        pieces = re.split(rf"(assay\.\w+\({_ARGUMENTS}\))", text)
        pieces[::2] = [_KEYWORD.sub(self._keyword_as_flag, piece) for piece in pieces[::2]]
        return "".join(pieces)

    def _on_foreign_flags(self, text: str) -> str:
        """Say so if a message advises an option that only other commands have."""
        if not (flags := sorted(set(re.findall(_FLAG, text)) - self._flags)):
            return ""
        if self.name != "run":
            return f" (assay {self.name} has no {listing(flags)}.)"
        return " In a plan, such options are keys of the model's, the data's or the [sweep] table, named as in Python."
