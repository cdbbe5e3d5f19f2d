"""Takes apart and rebuilds dataclasses and pydantic models, where the extension can't do so itself."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator
from copy import deepcopy
from types import MemberDescriptorType
from typing import Annotated, Any, get_args, get_origin

from .._core import Kept
from .._errors import NotRebuilt, Unkeepable, UnknownType
from .attributes import attributes_beyond, require_equal, signature, slots_of
from .hints import Dumped


class DataclassWay:
    """Notes what a dataclass's instances have beyond their fields, and rebuilds them."""

    def __init__(self, kind: Any) -> None:
        self._kind = kind
        self._fields = {field.name: field for field in dataclasses.fields(kind)}
        self._excluded = {
            name: info for name, info in getattr(kind, "__pydantic_fields__", {}).items() if info.exclude
        }
        self._slots = [*slots_of(kind)]
        self._needs_constructor = any("__new__" in vars(base) for base in kind.__mro__[:-1])
        self.fields = [name for name in self._fields if name not in self._excluded]
        self.attribute_count = len(self._fields.keys() - self._slots) if kind.__dictoffset__ else None
        self.is_regular = (
            not (self._excluded or self._needs_constructor)
            and all(field.init for field in self._fields.values())
            and all(name in self._fields for name in self._slots)
            and not any(_is_computed(getattr(kind, name, None)) for name in self._fields)
        )

    def details(self, value: object) -> dict[str, Any]:
        beyond = self._beyond(value)
        return ({"attributes": signature(beyond)} if beyond else {}) | _lost_fields(value, self._excluded)

    def _beyond(self, value: Any) -> dict[str, Any]:
        beyond = attributes_beyond(value, self._fields, self._slots)
        if isinstance(value, dict | list) and value:
            beyond["items"] = [*value.items()] if isinstance(value, dict) else [*value]
        return beyond

    def rebuild(self, form: dict[str, Any], details: dict[str, Any]) -> Any:
        _refuse_lost(self._kind, details)
        fields = {name: form[name] for name in self._fields if name in form}
        if "attributes" in details or self._needs_constructor:
            return self._constructed(fields, details.get("attributes", {}))
        made = object.__new__(self._kind)
        for name, field in self._fields.items():
            if name in fields:
                object.__setattr__(made, name, fields[name])
            elif info := getattr(self._kind, "__pydantic_fields__", {}).get(name):
                object.__setattr__(made, name, _default_of(self._kind, name, info, fields))
            elif field.default_factory is not dataclasses.MISSING:
                object.__setattr__(made, name, field.default_factory())
            elif field.default is not dataclasses.MISSING:
                object.__setattr__(made, name, field.default)
            elif field.init:
                raise no_default(self._kind, name)
        return made

    def _constructed(self, fields: dict[str, Any], attributes: dict[str, str]) -> Any:
        given = {name: value for name, value in fields.items() if self._fields[name].init}
        made = self._kind(**deepcopy(given))
        for name in fields.keys() - given:
            object.__setattr__(made, name, fields[name])
        now = {name: getattr(made, name) for name in given} | self._beyond(made)
        require_equal(self._kind, signature(given) | attributes, signature(now))
        return made


def _is_computed(attribute: object) -> bool:
    return hasattr(type(attribute), "__set__") and not isinstance(attribute, MemberDescriptorType)


def _lost_fields(value: object, excluded: dict[str, Any]) -> dict[str, Any]:
    """Returns a detail that names the fields with `exclude=True` that their defaults would not bring back."""

    def has_default(name: str, info: Any) -> bool:
        try:
            return bool(info.get_default(call_default_factory=True) == getattr(value, name))
        except Exception:
            return False

    lost = [name for name, info in excluded.items() if not has_default(name, info)]
    return {"lost": lost} if lost else {}


def _refuse_lost(kind: type, details: dict[str, Any]) -> None:
    if lost := details.get("lost"):
        raise NotRebuilt(
            f"the field `{lost[0]}` of {kind.__name__} was not kept, since it has `exclude=True` or can't be "
            "read back from its JSON. Pass it in `deps`, or give the class a codec in `load(codecs=...)`"
        )


def _default_of(kind: type, name: str, info: Any, fields: dict[str, Any]) -> Any:
    if info.is_required():
        raise no_default(kind, name)
    return info.get_default(call_default_factory=True, validated_data=fields)


def no_default(kind: type, name: str) -> NotRebuilt:
    return NotRebuilt(f"it was kept before {kind.__name__} had the field `{name}`. Give that a default")


_HIDDEN = "**********"  # how pydantic writes a secret


class ModelWay:
    """Gives a pydantic model's instances their form and details, and rebuilds them."""

    def __init__(self, kind: Any) -> None:
        from pydantic import BaseModel

        self._kind = kind
        self._infos = kind.model_fields
        self._adapters: dict[str, Any] = {}
        self._excluded = {name: info for name, info in self._infos.items() if info.exclude}
        self._has_extras = kind.model_config.get("extra") == "allow"
        self.fields = [name for name in self._infos if name not in self._excluded]
        self.attribute_count = len(self._infos)
        self.is_regular = not (
            self._excluded or self._has_extras or kind.__private_attributes__ or kind.__pydantic_root_model__
        )
        self._has_own_shape = bool(
            kind.__pydantic_root_model__
            or kind.__pydantic_decorators__.model_serializers
            or kind.model_config.get("serialize_by_alias")
            or kind.model_dump is not BaseModel.model_dump
        )
        self._runs_own_code = bool(
            kind.__pydantic_post_init__
            or kind.__pydantic_custom_init__
            or kind.__pydantic_decorators__.model_validators
        )
        self.serialized = {*_fields_with_serializers(kind)}
        self.has_fixed_fields = not (self._has_own_shape or self._has_extras)
        self.always_dumps = bool(
            self._has_own_shape or self.serialized or self._has_extras or kind.model_computed_fields
        )

    def details(self, model: Any) -> dict[str, Any]:
        found = _lost_fields(model, self._excluded)
        if unset := [name for name in self._excluded if name not in model.model_fields_set]:
            found["unset_excluded"] = unset
        if beyond := self._beyond(model):
            found["attributes"] = signature(beyond)
        if model.__pydantic_extra__:
            found["extra"] = [*model.__pydantic_extra__]
        return found

    def _beyond(self, model: Any) -> dict[str, Any]:
        beyond = attributes_beyond(model, self._infos)
        if beyond and not self._runs_own_code:
            # Stuck on from outside, as openai's `_request_id` is. pydantic's equality leaves those out too.
            beyond = {name: value for name, value in beyond.items() if not name.startswith("_")}
        return beyond | (model.__pydantic_private__ or {})

    def dump(self, model: Any, kept: Kept, unlike: Collection[str]) -> tuple[Any, dict[str, Any]]:
        """Returns a model's form, and more details. `kept` has its fields, but for those of unknown types.

        `unlike` names the fields whose forms may not be the ones that pydantic gives them.
        """
        own: dict[str, Any] = kept.fields()
        settled = {
            name
            for name, field in own.items()
            if field.is_beyond_json or not (self._has_own_shape or name in unlike or name in self.serialized)
        }
        extras = model.__pydantic_extra__ or {}
        try:
            dumped = self._dumped(model, own, settled)
        except (TypeError, ValueError):
            # A field of type `Any` may hold what we can keep and pydantic can't write.
            settled |= {name for name in own if not _can_dump(model, name)}
            for name in self.fields:
                if name not in own and name in model.__dict__ and not _can_dump(model, name):
                    raise UnknownType(
                        f"has a field `{name}` that neither the ledger nor pydantic can write. Give it "
                        "`exclude=True`, or give its class a codec in `load(codecs=...)`"
                    ) from None
            dumped = self._dumped(model, own, settled)
        details: dict[str, Any] = {}
        for name in self.fields:
            if name not in own and name in model.__dict__:
                details.setdefault("written", {})[name] = self._written(model, name)
        if not self._has_own_shape and all(name in settled or name in dumped for name in own):
            form = {
                name: own[name] if name in settled else dumped.get(name)
                for name in self.fields
                if name in own or name in dumped
            }
            form |= {name: _with_form(own[name], dumped[name]) for name in own.keys() - settled}
            return form | extras | {
                name: value for name, value in dumped.items() if name not in form
            }, details
        if isinstance(dumped, dict):
            names = {self._infos[name].serialization_alias or name: name for name in own} | {
                name: name for name in own
            }
            for key, value in dumped.items():
                if key in names and not self._kind.__pydantic_decorators__.model_serializers:
                    dumped[key] = _with_form(own[names[key]], value)
            dumped |= {name: own[name] for name in self.fields if name in settled} | extras
        elif self._kind.__pydantic_root_model__ and not settled and "root" in own:
            dumped = _with_form(own["root"], dumped)
        return dumped, details | {"fields": own | extras}

    def _dumped(self, model: Any, own: dict[str, Any], settled: set[str]) -> Any:
        if self._kind.__pydantic_root_model__ and settled:
            return own["root"]
        if self._has_own_shape or self._kind.model_computed_fields or len(settled) < len(self.fields):
            return model.model_dump(mode="json", exclude={*settled, *(model.__pydantic_extra__ or ())})
        return {}

    def _written(self, model: Any, name: str) -> list[Any]:
        """Returns a field's JSON in a list, or an empty list if the JSON doesn't give the field back."""
        adapter, value = self._adapter(name), model.__dict__[name]
        written = adapter.dump_python(value, mode="json")
        try:
            if adapter.validate_python(written, strict=False) == value:
                return [written]
        except (TypeError, ValueError):
            pass
        if _HIDDEN in repr(written):
            raise Unkeepable("holds a secret")
        return []

    def _adapter(self, name: str) -> Any:
        from pydantic import TypeAdapter

        if name not in self._adapters:
            info = self._infos[name]
            hint: Any = Annotated[info.annotation, *info.metadata] if info.metadata else info.annotation
            self._adapters[name] = TypeAdapter(hint)
        return self._adapters[name]

    def rebuild(self, form: Any, details: dict[str, Any]) -> Any:
        kind, stored = self._kind, details.get("fields", form)
        written = details.get("written", {})
        _refuse_lost(kind, details)
        _refuse_lost(kind, {"lost": [name for name in written if not written[name]]})
        fields: dict[str, Any] = {}
        for name, info in self._infos.items():
            if name in written:
                fields[name] = self._adapter(name).validate_python(written[name][0], strict=False)
            else:
                fields[name] = stored[name] if name in stored else _default_of(kind, name, info, fields)
        extras = {name: stored[name] for name in details.get("extra", ()) if name not in fields}
        is_set = {*(fields.keys() & {*stored, *written, *self._excluded}), *extras} - {
            *details.get("unset", ()),
            *details.get("unset_excluded", ()),
        }
        made = object.__new__(kind)
        object.__setattr__(made, "__dict__", fields)
        if not kind.__pydantic_root_model__:
            object.__setattr__(made, "__pydantic_extra__", extras if self._has_extras else None)
            object.__setattr__(made, "__pydantic_private__", None)
        if kind.__private_attributes__:
            object.__setattr__(made, "__pydantic_private__", _private_defaults(kind))
        if (then := details.get("attributes")) and not then.items() <= signature(self._beyond(made)).items():
            made = self._constructed(fields | extras, then)
        object.__setattr__(made, "__pydantic_fields_set__", is_set)
        return made

    def _constructed(self, fields: dict[str, Any], attributes: dict[str, str]) -> Any:
        given = deepcopy(fields["root"] if self._kind.__pydantic_root_model__ else fields)
        try:
            made = self._kind.model_validate(given, by_name=True)
        except ValueError as error:
            raise NotRebuilt(
                f"a {self._kind.__name__} is rebuilt by its constructor, which refused: {error}"
            ) from None
        now = {name: getattr(made, name, None) for name in fields} | self._beyond(made)
        require_equal(self._kind, signature(fields) | attributes, signature(now))
        return made


def _can_dump(model: Any, name: str) -> bool:
    try:
        model.model_dump(mode="json", include=None if model.__pydantic_root_model__ else {name})
    except (TypeError, ValueError):
        return False
    return True


def _with_form(field: Kept, form: Any) -> Any:
    return field if not field.has_mutables and field.plain() == form else Dumped(form, field)


def _private_defaults(kind: Any) -> dict[str, Any]:
    from pydantic_core import PydanticUndefined

    made = (
        (name, each.default_factory() if each.default_factory else deepcopy(each.default))
        for name, each in kind.__private_attributes__.items()
    )
    return {name: value for name, value in made if value is not PydanticUndefined}


def _fields_with_serializers(kind: Any) -> Iterator[str]:
    decorated = {
        name for each in kind.__pydantic_decorators__.field_serializers.values() for name in each.info.fields
    }
    for name, info in kind.model_fields.items():
        if (
            decorated & {name, "*"}
            or kind.model_config.get("json_encoders")
            or getattr(info, "exclude_if", None)
            or _has_serializer(info)
        ):
            yield name


def _has_serializer(info: Any) -> bool:
    """Whether a field's annotation has a `PlainSerializer` or a `WrapSerializer`, at any depth."""
    from pydantic import PlainSerializer, WrapSerializer
    from pydantic.fields import FieldInfo

    unvisited, visited = [info], {}
    while unvisited:
        part = unvisited.pop()
        if isinstance(part, PlainSerializer | WrapSerializer):
            return True
        if id(part) not in visited:
            visited[id(part)] = part  # a type alias may name itself
            unvisited += [part.annotation, *part.metadata] if isinstance(part, FieldInfo) else get_args(part)
            if type(alias := get_origin(part) or part).__name__ == "TypeAliasType":
                unvisited.append(alias.__value__)
    return False
