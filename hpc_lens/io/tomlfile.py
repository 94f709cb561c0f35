"""TOML files checked by pydantic, with the line and a spelling suggestion in every error."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from hpc_lens.errors import InputError
from hpc_lens.io.text import Place, listing, quote, read_text, suggest
from hpc_lens.runtime.output import AnyPath

Key = str | int


class Section(BaseModel):
    """A table of a TOML file. Its keys may be in any letter case; others are refused."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _ignore_case(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = {name.lower(): name for name in cls.model_fields}
        folded = {known.get(fold(k), k): v for k, v in data.items()}
        if len(folded) < len(data):
            raise ValueError("a key is given twice, in different letter cases")
        return folded


_PART = r"""(?:[\w-]+|"(?:[^"\\]|\\.)*"|'[^']*')"""
_DOTTED = rf"{_PART}(?:\s*\.\s*{_PART})*"
_ENTRY = re.compile(rf"\s*(?:(\[\[?)\s*({_DOTTED})\s*\]\]?\s*(?:#|$)|({_DOTTED})\s*=)")


@dataclass(frozen=True)
class Document:
    path: Path
    text: str
    data: dict[str, Any]

    @cached_property
    def _lines(self) -> dict[tuple[str, ...], int]:
        """The line of each table and key. tomllib keeps no positions."""
        lines: dict[tuple[str, ...], int] = {}
        arrays: dict[tuple[str, ...], int] = {}
        table: tuple[str, ...] = ()
        for number, text in enumerate(self.text.split("\n"), 1):
            if found := _ENTRY.match(text):
                keys = tuple(fold(p.strip("\"'")) for p in re.findall(_PART, found[2] or found[3]))
                if found[1] == "[[":
                    arrays[keys] = arrays.get(keys, -1) + 1
                    keys = (*keys, str(arrays[keys]))
                table, keys = (keys, keys) if found[1] else (table, table + keys)
                for end in range(len(keys)):
                    lines.setdefault(keys[: end + 1], number)
        return lines

    def has(self, table: str) -> bool:
        return table in map(fold, self.data)

    def place(self, *keys: Key) -> Place:
        """Where a key is written, or else the nearest table around it."""
        folded = tuple(fold(str(key)) for key in keys)
        found = (self._lines.get(folded[:end]) for end in range(len(keys), 0, -1))
        return Place(self.path, next(filter(None, found), None))

    def parse[Schema: BaseModel](self, schema: type[Schema]) -> Schema:
        try:
            return schema.model_validate(self.data)
        except ValidationError as invalid:
            # A misspelt key is also a missing one, and the first says more.
            error = min(invalid.errors(), key=lambda e: e["type"] != "extra_forbidden")
        keys = [key for key in error["loc"] if not re.search(r"[\[(]", str(key))]
        name = ".".join(map(str, keys))
        if error["type"] == "extra_forbidden":
            known = list(_known_keys(schema, keys[:-1]))
            hint = suggest(str(keys[-1]), known) or f"; the keys here are {listing(known, 30)}"
            cause = f"unknown key {quote(name)}{hint}"
        elif error["type"] == "missing":
            cause = f"{name} is missing"
        elif error["type"] == "value_error":
            cause = f"{name}: {error['msg'].removeprefix('Value error, ')}".removeprefix(": ")
        else:
            expected = re.sub(r"dictionary( or instance of \w+)?", "table", error["msg"])
            cause = f"{name}: {expected[0].lower()}{expected[1:]}, not {quote(str(error['input']))}"
        raise self.place(*keys).error(cause)


def load_toml(path: AnyPath) -> Document:
    path = Path(path)
    text = read_text(path)
    try:
        return Document(path, text, tomllib.loads(text))
    except (ValueError, RecursionError) as error:
        found = re.search(r" \(at line (\d+), column \d+\)$", str(error))
        cause = f"this is not valid TOML: {str(error)[: found.start() if found else None]}"
        raise InputError(cause, path, int(found[1]) if found else None) from None


def fold(key: str) -> str:
    return key.lower().replace("-", "_")


def _known_keys(annotation: Any, keys: list[Key]) -> Iterator[str]:
    """The keys of the table that `keys` lead to, through any unions, lists and maps."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = annotation.model_fields
        if not keys:
            yield from (field.alias or name for name, field in fields.items())
        elif keys[0] in fields:
            yield from _known_keys(fields[str(keys[0])].annotation, keys[1:])
        elif "__pydantic_extra__" in annotation.__annotations__:
            yield from _known_keys(annotation.__annotations__["__pydantic_extra__"], keys)
        return
    container = getattr(annotation, "__origin__", None) in (dict, list, tuple)
    for inner in get_args(annotation):
        yield from _known_keys(inner, keys[1:] if container else keys)
