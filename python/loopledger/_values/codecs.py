"""The `codecs` of `load`: how to keep instances of classes that the ledger doesn't know."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from types import CodeType, FunctionType
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from .._core import checksum
from .._errors import DefinitionError, NotLoaded, NotRebuilt, Unkeepable
from .._types import CodecPairs
from .names import name_of

_KEPT_AS_THEY_ARE = (object, type(None), bool, int, float, str, bytes, list, tuple, dict)
_loaded: WeakValueDictionary[int, Codecs] = WeakValueDictionary()
_numbers = count()


class Codec(NamedTuple):
    name: str
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]
    encoder: str

    def take_apart(self, value: object) -> tuple[str, object, object]:
        try:
            return "encoded", ["codec", self.name, self.encoder], self.encode(value)
        except Exception as error:
            raise Unkeepable(f"could not be encoded by its codec: {error!r}") from error


class Codecs:
    """The codecs of one workflow, by class and by name."""

    def __init__(self, pairs: CodecPairs) -> None:
        if not isinstance(pairs, Mapping):
            raise DefinitionError("`codecs` must be a mapping, such as `{Image: (encode, decode)}`")
        for kind, pair in pairs.items():
            if not isinstance(kind, type) or kind in _KEPT_AS_THEY_ARE:
                raise DefinitionError(
                    f"the keys of `codecs` are classes other than the built-in ones, not {kind!r}"
                )
            if not isinstance(pair, tuple | list) or len(pair) != 2 or not all(map(callable, pair)):
                raise DefinitionError(
                    f"the codec of {kind.__name__} must be two functions: `(encode, decode)`"
                )
        self.by_class = {kind: Codec(name_of(kind), *pair, _mark_of(pair[0])) for kind, pair in pairs.items()}
        self.by_name = {codec.name: codec for codec in self.by_class.values()}
        self.marks = [(codec.name, codec.encoder) for codec in self.by_class.values()]
        _loaded[next(_numbers)] = self

    def of(self, kind: type) -> Codec | None:
        """Returns the codec of a class's nearest base, or else of an abstract class that it belongs to."""
        nearest = (self.by_class[base] for base in kind.__mro__ if base in self.by_class)
        abstract = (codec for base, codec in self.by_class.items() if issubclass(kind, base))
        return next(nearest, None) or next(abstract, None)


def borrowed(marks: Iterable[Sequence[str]]) -> Codecs:
    """Returns the codecs of loaded workflows that match a stored run's `marks`, and no others."""
    found = (_loaded_codec(name, encoder) for name, encoder in marks)
    return Codecs({kind: (codec.encode, codec.decode) for kind, codec in filter(None, found)})


def decoded(name: str, encoder: str, form: object, own: Codecs | None) -> object:
    """Decodes a form. A stored or pickled result has no codecs of its `own`, and borrows a loaded one."""
    codec = own and own.by_name.get(name)
    if not codec and (found := _loaded_codec(name, encoder)):
        codec = found[1]
    if not codec and own:  # its class has moved to another module
        codec = next((each for each in own.by_class.values() if _last(each.name) == _last(name)), None)
    if not codec:
        raise NotLoaded(f"it was kept by a codec for `{name}`. Pass that in `load(codecs=...)`")
    try:
        return codec.decode(form)
    except Exception as error:
        raise NotRebuilt(f"the codec for `{name}` could not decode it: {error!r}") from error


def _loaded_codec(name: str, encoder: str) -> tuple[type, Codec] | None:
    """Finds the loaded codec with this mark. If several may decode differently, it finds none."""
    found = [
        (kind, codec)
        for each in [*_loaded.values()]
        for kind, codec in each.by_class.items()
        if (codec.name, codec.encoder) == (name, encoder)
    ]
    meanings = [_meaning(codec.decode) for _, codec in found]
    return found[-1] if found and all(each == meanings[0] for each in meanings) else None


def _mark_of(encode: Callable[[Any], Any]) -> str:
    """Returns the name under which an encoder is noted. Lambdas share a name, so their code is added."""
    name = getattr(encode, "__qualname__", "")
    if not isinstance(encode, FunctionType) or encode.__name__ != "<lambda>":
        return name
    code = encode.__code__
    constants = [each for each in code.co_consts if not isinstance(each, CodeType | frozenset)]
    return f"{name} {checksum(code.co_code + ascii((constants, code.co_names)).encode()):x}"


def _meaning(function: Callable[[Any], Any]) -> object:
    if not isinstance(function, FunctionType):
        return function
    held = [*(cell.cell_contents for cell in function.__closure__ or ()), *(function.__defaults__ or ())]
    return function.__code__, [
        each if type(each) in (int, float, str, bytes) else [id(each)] for each in held
    ]


def _last(name: str) -> str:
    return name.rpartition(":")[2]
