"""Completes the read-only `dict` and `list` subclasses that the extension defines."""

import sys

from ._core import FrozenDict, FrozenList, quick_copy

_MUTATORS = {
    FrozenDict: "__init__ __setitem__ __delitem__ __ior__ clear pop popitem setdefault update",
    FrozenList: (
        "__init__ __setitem__ __delitem__ __iadd__ __imul__ append clear "
        "extend insert pop remove reverse sort"
    ),
}


def _complete(frozen: type, plain: type, mutators: str) -> None:
    def refuse(self: object, *arguments: object, **keywords: object) -> None:
        raise TypeError(
            f"this {plain.__name__} comes from the ledger and is read-only. Change a copy: "
            f"`{plain.__name__}(value)`, or `copy.deepcopy(value)` to change what is inside it too"
        )

    def copy_deeply(self: object, memo: dict[int, object]) -> object:
        from copy import deepcopy

        return deepcopy(plain(self), memo)

    methods = {
        **dict.fromkeys(mutators.split(), refuse),
        "__copy__": lambda self: plain(self),
        "__deepcopy__": lambda self, memo: quick_copy(self) or copy_deeply(self, memo),
        "__reduce_ex__": lambda self, protocol: (plain, (plain(self),)),
    }
    for name, method in methods.items():
        setattr(frozen, name, method)


def _teach_yaml() -> None:
    from yaml.representer import Representer, SafeRepresenter

    for representer in (SafeRepresenter, Representer):
        representer.add_representer(FrozenDict, representer.yaml_representers[dict])
        representer.add_representer(FrozenList, representer.yaml_representers[list])


class _YamlWatcher:
    """PyYAML dumps only the classes that it was told of, and takes longer to import than all of this package.

    So it is told when somebody imports it, by an import finder that finds nothing.
    """

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "yaml.cyaml":  # the last module that `yaml` imports
            _teach_yaml()


_complete(FrozenDict, dict, _MUTATORS[FrozenDict])
_complete(FrozenList, list, _MUTATORS[FrozenList])
if sys.modules.get("yaml"):
    _teach_yaml()
else:
    sys.meta_path.insert(0, _YamlWatcher())
