"""Describe what a function does, so that a kept result is not reused after its code changes."""

from collections.abc import Iterable
from functools import partial
from types import CodeType, FunctionType


def fingerprint(function: object) -> str:
    """Covers its code, and the values, functions and classes of its own module that it uses."""
    home = getattr(getattr(function, "func", function), "__module__", None)
    return repr(_describe(function, home, set()))


def _describe(value: object, home: str | None, seen: set[int]) -> object:
    def each(values: Iterable[object]) -> list[object]:
        return [_describe(item, home, seen) for item in values]

    if isinstance(value, tuple | list):
        return each(value)
    if isinstance(value, dict):
        return each(value.items())
    if isinstance(value, set | frozenset):
        return sorted(map(repr, each(value)))
    if isinstance(value, partial):
        return each([value.func, value.args, value.keywords])
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, each(value.co_consts)]
    if not isinstance(value, FunctionType | type):
        return getattr(value, "__name__", None) or repr(value)
    if value.__module__ != home or id(value) in seen:
        return value.__qualname__
    seen.add(id(value))
    if isinstance(value, type):
        members = {k: v for k, v in vars(value).items() if k[:2] != "__" or callable(v)}
        return each([value.__bases__, members])
    used = [value.__globals__.get(name) for name in sorted(_names(value.__code__))]
    closure = [cell.cell_contents for cell in value.__closure__ or ()]
    return each([value.__code__, value.__defaults__, value.__kwdefaults__, closure, used])


def _names(code: CodeType) -> set[str]:
    nested = (_names(const) for const in code.co_consts if isinstance(const, CodeType))
    return set(code.co_names).union(*nested)
