"""Typed values, such as models and dates, on their way through JSON.

`differences` tells whether a value survived JSON, which `==` cannot: it says nothing of where two
values differ, it is true of some that lost information, and it is false of two objects that do not
define it.

`to_typed` builds a value from its JSON form. msgspec does the work, except where JSON cannot say
which member of a union was meant, as in `UUID | str` or a union of models. It refuses those, so
such an annotation is taken apart down to the union, and each member is tried. Where several fit, a
`Chooser` decides.

`to_plain` gives a value its JSON form, and `check_faithful` refuses it unless it can be built from
that form again.
"""

import collections.abc as abc
import dataclasses
import datetime
import types
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from pathlib import PurePath
from typing import Any, NamedTuple

import msgspec

from rowq.model.errors import InvalidInput

_SCALARS = frozenset({str, int, float, bool, type(None), bytes})
_TEXTS = (str, bytes, bytearray, memoryview)

SECRET = "is a secret, and would arrive as asterisks. Send a reference to it instead"
_CHANGED = (
    "would arrive with another value. Look for an alias that works one way, exclude=True, or a "
    "validator that converts it again"
)


class Difference(NamedTuple):
    path: str
    change: str  # It names types and never values, which may be secret.


def is_pydantic(value: object) -> bool:
    return hasattr(type(value), "model_dump")


def is_lazy_text(value: object) -> bool:
    """Django's stand-in for a text, such as a translation, that is worked out when it is used."""
    kind = type(value)
    return kind.__module__ == "django.utils.functional" and hasattr(kind, "casefold")


def is_model(value: object) -> bool:
    kind = type(value)
    return isinstance(value, msgspec.Struct) or dataclasses.is_dataclass(kind) or is_pydantic(value)


def fields_of(value: Any) -> dict[str, Any] | None:
    """A model's fields by name. None for any other value."""
    kind = type(value)
    if isinstance(value, msgspec.Struct):
        names: Sequence[str] = value.__struct_fields__
    elif dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    elif hasattr(kind, "__attrs_attrs__"):
        names = [field.name for field in kind.__attrs_attrs__]
    elif hasattr(kind, "model_fields"):
        names = [*kind.model_fields, *(value.model_extra or ())]
    elif is_pydantic(value):  # Another library's model, with the same methods.
        return dict(value.model_dump())
    else:
        return None
    return {name: getattr(value, name, None) for name in names}


def walk(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """The value and all that is inside it, each with its path."""
    yield path, value
    if type(value) in _SCALARS or isinstance(value, _TEXTS):
        return
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from walk(item, key_path(path, key))
    elif isinstance(value, Sequence | Set):
        for index, item in enumerate(value):
            yield from walk(item, f"{path}[{index}]")
    else:
        for name, item in (fields_of(value) or {}).items():
            yield from walk(item, f"{path}.{name}")


def key_path(path: str, key: object) -> str:
    return f"{path}[{str(key)!r}]"


def differences(sent: Any, arrived: Any, path: str) -> Iterator[Difference]:
    kind = type(sent)
    if kind in _SCALARS and kind is type(arrived) and sent == arrived:
        return
    if (fields := fields_of(sent)) is not None:
        yield from _between_models(sent, fields, arrived, path)
    elif isinstance(sent, Mapping):
        yield from _between_mappings(sent, arrived, path)
    elif isinstance(sent, Sequence | Set) and not isinstance(sent, _TEXTS):
        yield from _between_collections(sent, arrived, path)
    elif kind is type(arrived):
        yield from _between_scalars(sent, arrived, path)
    elif sent != arrived:
        yield Difference(path, SECRET) if is_secret(sent) else _retyped(sent, arrived, path)


def _between_models(
    sent: object, fields: dict[str, Any], arrived: Any, path: str
) -> Iterator[Difference]:
    theirs = fields_of(arrived)
    if type(sent) is type(arrived) and theirs is not None:
        for name, value in fields.items():
            yield from differences(value, theirs.get(name), f"{path}.{name}")
    elif theirs is not None and (lost := fields.keys() - theirs.keys()):
        change = f"would be lost, since {_name(sent)} would arrive as {_name(arrived)}"
        yield Difference(f"{path}.{min(lost)}", change)
    else:
        yield _retyped(sent, arrived, path)


def _between_mappings(sent: Mapping[Any, Any], arrived: Any, path: str) -> Iterator[Difference]:
    if not isinstance(arrived, Mapping):
        yield _retyped(sent, arrived, path)
    elif sent.keys() == arrived.keys():
        for key, value in sent.items():
            yield from differences(value, arrived[key], key_path(path, key))
    elif len(sent) != len(arrived):
        lost_key = next((key for key in sent if key not in arrived), "")
        yield Difference(key_path(path, lost_key), "would be lost")
    else:
        for (key, value), (their_key, theirs) in zip(sent.items(), arrived.items(), strict=True):
            yield from differences(key, their_key, f"a key of {path}")
            yield from differences(value, theirs, key_path(path, key))


def _between_collections(sent: Any, arrived: Any, path: str) -> Iterator[Difference]:
    if not isinstance(arrived, Sequence | Set) or isinstance(arrived, _TEXTS):
        yield _retyped(sent, arrived, path)
    elif len(sent) != len(arrived):
        yield Difference(path, f"would arrive with {len(arrived)} of its {len(sent)} items")
    elif isinstance(arrived, Set):
        if sent != arrived:
            yield Difference(path, "would arrive as a set that is not equal")
    else:
        if not isinstance(sent, type(arrived)) and sent != arrived:
            yield _retyped(sent, arrived, path)
        for index, pair in enumerate(zip(sent, arrived, strict=True)):
            yield from differences(*pair, f"{path}[{index}]")


def _between_scalars(sent: Any, arrived: Any, path: str) -> Iterator[Difference]:
    """Two values of one type that have no parts."""
    if isinstance(sent, datetime.datetime) and sent.tzinfo and arrived.tzinfo:
        # In an hour that a clock change repeats, `==` is false between any two time zones.
        is_same = sent.astimezone(datetime.UTC) == arrived.astimezone(datetime.UTC)
    else:
        is_same = sent == arrived or (sent != sent and arrived != arrived)  # Decimal("NaN")
    if not is_same:
        yield Difference(path, SECRET if is_secret(sent) else _CHANGED)


def is_secret(value: object) -> bool:
    return hasattr(type(value), "get_secret_value")


def _retyped(sent: object, arrived: object, path: str) -> Difference:
    change = f"is {_name(sent)}, and would arrive as {_name(arrived)}"
    return Difference(path, f"{change}. Convert it, or annotate the type that it has")


def _name(value: object) -> str:
    return "None" if value is None else type(value).__name__


# Takes a union's path, and the value as each member that fits, by its name. It returns one name.
Chooser = Callable[[str, dict[str, Any]], str]

_JSON_SAMPLES: tuple[object, ...] = ("", 0, 0.0, [], {})
_MOST_LISTED = 5  # A longer tuple is taken to be of any length.
_BUILT_FROM_SCALARS = (str, int, float, PurePath)


def first_member(path: str, fitting: dict[str, Any]) -> str:
    return next(iter(fitting))


def noting_members(sent: object, name: str, members: dict[str, str]) -> Chooser:
    """Chooses the member that is most like what was sent, and notes it unless it is the first."""
    parts: dict[str, Any] = {}

    def choose(path: str, fitting: dict[str, Any]) -> str:
        if not parts:
            parts.update(walk(sent, name))

        def distance(member: str) -> tuple[int, bool]:
            part, arrived = parts.get(path), fitting[member]
            return len(list(differences(part, arrived, path))), type(part) is not type(arrived)

        best = min(fitting, key=distance)
        if best != first_member(path, fitting):
            members[path] = best
        return best

    return choose


def named_members(members: dict[str, str]) -> Chooser:
    def choose(path: str, fitting: dict[str, Any]) -> str:
        named = members.get(path)
        return named if named in fitting else first_member(path, fitting)

    return choose


def to_typed(
    value: object, expected: Any, what: str, path: str = "$", choose: Chooser = first_member
) -> Any:
    try:
        return _convert(value, expected, path, choose)
    except (msgspec.ValidationError, TypeError, NameError) as error:
        raise InvalidInput(f"{what} does not fit {type_name(expected)}: {error}") from None


def type_name(expected: Any) -> str:
    return expected.__name__ if isinstance(expected, type) else str(expected)


def annotation_for(value: Any) -> str:
    """The annotation to suggest for a value that has a JSON form."""

    def union(items: abc.Iterable[object]) -> str:
        return " | ".join(sorted(set(map(annotation_for, items))))

    name = _name(value)
    if type(value) not in (dict, list, tuple, set, frozenset) or not value:
        return name
    if isinstance(value, dict):
        return f"dict[{union(value)}, {union(value.values())}]"
    if isinstance(value, tuple) and len(value) <= _MOST_LISTED:
        return f"tuple[{', '.join(map(annotation_for, value))}]"
    return f"{name}[{union(value)}{', ...' * isinstance(value, tuple)}]"


def can_be_built(expected: Any) -> bool:
    """False only if it is sure that no JSON value fits."""
    import msgspec.inspect

    try:
        described = msgspec.inspect.type_info(expected)
    except (TypeError, NameError):
        return True
    if not isinstance(described, msgspec.inspect.CustomType):
        return True
    kind = described.cls
    return (
        not isinstance(kind, type)
        or hasattr(kind, "model_validate_json")
        or issubclass(kind, _BUILT_FROM_SCALARS)
        or any(_is_instance(sample, kind) for sample in _JSON_SAMPLES)
    )


def _convert(value: object, expected: Any, path: str, choose: Chooser) -> Any:
    try:
        return msgspec.convert(value, expected, str_keys=True, dec_hook=_build)
    except TypeError:  # The annotation is what msgspec refuses, and not the value.
        origin, parts = typing.get_origin(expected), typing.get_args(expected)
        if origin in (typing.Annotated, typing.Required, typing.NotRequired):
            return _convert(value, parts[0], path, choose)
        if origin in (typing.Union, types.UnionType):
            return _convert_union(value, parts, path, choose)
        if hasattr(expected, "__value__"):  # The name that a `type` statement makes.
            return _convert(value, expected.__value__, path, choose)
        if isinstance(origin, type) and issubclass(origin, abc.Collection):
            return _convert_collection(value, origin, parts, path, choose)
        if dataclasses.is_dataclass(expected) or hasattr(expected, "__annotations__"):
            return _convert_record(value, expected, path, choose)
        raise


def _convert_union(value: object, members: tuple[Any, ...], path: str, choose: Chooser) -> Any:
    fitting = {}
    for member in members:
        with suppress(msgspec.ValidationError):
            fitting[type_name(member)] = _convert(value, member, path, choose)
    if not fitting:
        raise msgspec.ValidationError(f"{path} is none of {', '.join(map(type_name, members))}")
    return fitting[choose(path, fitting) if len(fitting) > 1 else next(iter(fitting))]


def _convert_collection(
    value: object, origin: type, parts: tuple[Any, ...], path: str, choose: Chooser
) -> Any:
    if issubclass(origin, abc.Mapping):
        converted = {}
        for text, item in msgspec.convert(value, dict).items():
            key = _convert_key(text, parts[0], f"a key of {key_path(path, text)}", choose)
            converted[key] = _convert(item, parts[1], key_path(path, key), choose)
        return converted
    items = msgspec.convert(value, list)
    expected = parts if origin is tuple and parts[-1] is not ... else parts[:1] * len(items)
    if len(expected) != len(items):
        raise msgspec.ValidationError(f"{path} needs {len(expected)} items")
    built = [
        _convert(item, kind, f"{path}[{index}]", choose)
        for index, (item, kind) in enumerate(zip(items, expected, strict=True))
    ]
    return msgspec.convert(built, origin)


def _convert_key(text: str, expected: Any, path: str, choose: Chooser) -> Any:
    try:
        [key] = msgspec.convert({text: None}, dict[expected, None], str_keys=True, dec_hook=_build)
    except TypeError:
        key = _convert(text, expected, path, choose)
    return key


def _convert_record(value: object, expected: Any, path: str, choose: Chooser) -> Any:
    """A dataclass, Struct, TypedDict, NamedTuple or attrs class."""
    hints = typing.get_type_hints(expected, include_extras=True)
    if issubclass(expected, tuple):
        parts = tuple(hints.values())
        return expected(*_convert_collection(value, tuple, parts, path, choose))
    stored = dict(zip(hints, hints, strict=True))
    if issubclass(expected, msgspec.Struct):
        stored = dict(
            zip(expected.__struct_fields__, expected.__struct_encode_fields__, strict=True)
        )
    given, is_dict = msgspec.convert(value, dict), issubclass(expected, dict)
    fields = {
        name: _convert(
            given[key], hints[name], key_path(path, name) if is_dict else f"{path}.{name}", choose
        )
        for name, key in stored.items()
        if key in given
    }
    try:
        return expected(**fields)
    except (TypeError, ValueError) as error:
        raise msgspec.ValidationError(f"{error} - at `{path}`") from None


def _build(expected: Any, value: object) -> Any:
    """A value of a type that msgspec does not know."""
    kind = typing.get_origin(expected) or expected
    if hasattr(kind, "model_validate_json"):
        return kind.model_validate_json(msgspec.json.encode(value))
    if _is_instance(value, kind):
        return value
    for base in _BUILT_FROM_SCALARS:
        if issubclass(kind, base):
            return kind(msgspec.convert(value, str if base is PurePath else base))
    raise TypeError(f"{type_name(expected)} cannot be built from JSON")


def _is_instance(value: object, kind: type) -> bool:
    try:
        return isinstance(value, kind)
    except TypeError:  # A Protocol that cannot be checked at run time.
        return False


_MASK = b"**********"  # What Pydantic writes in place of a secret.


def to_plain(value: object, what: str) -> Any:
    """Dataclasses, models, dates, UUIDs and Decimals in their JSON form."""
    try:
        return _untuple(msgspec.to_builtins(value, str_keys=True, enc_hook=to_builtin))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"{what} cannot be written as JSON: {error}.") from None


def to_builtin(value: Any) -> Any:
    """For the types that msgspec does not know. A subclass may have redefined `str` or `int`."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int.__int__(value)
    if isinstance(value, float):
        return float.__float__(value)
    if isinstance(value, PurePath) or is_lazy_text(value):
        return str(value)
    if not is_pydantic(value):
        raise TypeError(f"it holds a value of type {type(value).__name__}")
    return value.model_dump(mode="json", by_alias=True)


def check_lossless(value: object, plain: object, what: str, path: str = "$") -> None:
    """Refuse a value if `plain`, its JSON form, has lost something whatever type it is read as."""
    for where, part in walk(value, path):
        if isinstance(part, Mapping):
            has_odd_keys = any(type(key) is not str for key in part)
            if has_odd_keys and len(part) > len(to_plain(dict.fromkeys(part), where)):
                raise _refusal(what, where, "has two keys that are the same text in JSON")
        elif is_secret(part) and part.get_secret_value() and _MASK in msgspec.json.encode(plain):
            raise _refusal(what, where, SECRET)


def model_to_plain(model: object, what: str) -> Any:
    """Its JSON form, if reading that as its own class gives it again."""
    check_lossless(model, plain := to_plain(model, what), what)
    try:
        arrived = _convert(plain, type(model), "$", first_member)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"{what} could not be read back as {_name(model)}: {error}") from None
    except (TypeError, NameError):  # Nothing can build that type, so only its JSON is ever read.
        return plain
    for difference in differences(model, arrived, "$"):
        raise _refusal(what, *difference)
    return plain


def check_faithful(
    value: object, plain: object, expected: Any, what: str, path: str, members: dict[str, str]
) -> None:
    """Refuse a value unless its JSON form, `plain`, gives it again when it is read as `expected`.
    Where that takes a later member of a union, its name is added to `members`."""
    check_lossless(value, plain, what, path)
    arrived = to_typed(plain, expected, what, path, noting_members(value, path, members))
    if members:
        arrived = to_typed(plain, expected, what, path, named_members(members))
    for difference in differences(value, arrived, path):
        raise _refusal(what, *difference)


def _refusal(what: str, path: str, change: str) -> InvalidInput:
    return InvalidInput(f"{what} would not come back equal: {path} {change}.")


def _untuple(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _untuple(item) for name, item in value.items()}
    return [_untuple(item) for item in value] if isinstance(value, list | tuple) else value
