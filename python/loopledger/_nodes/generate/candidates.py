"""The models that a node may ask: its own, and then its `fallbacks`."""

from __future__ import annotations

import re
import weakref
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._definition import did_you_mean
from ..._providers import (
    GATES,
    SELLERS,
    SERVICES,
    BadSetting,
    Limits,
    ModelError,
    Prices,
    Provider,
    Remote,
    Settings,
    adapter_of,
    expand,
    is_model,
    provider_secrets_in,
    refuse_misspelt_override,
    seller_at,
)

if TYPE_CHECKING:
    from ..._compile import NodeSetup
    from ..._definition import Location


# A name may come from a run's input, and some services put it in a URL's path.
_MODEL_NAME = re.compile(r"(?!.*\.\.)[\w.:/@+~-]+", re.ASCII)


class Candidate(NamedTuple):
    """One model of one provider."""

    id: str
    kind: str  # the service, or the id of an object
    provider: Provider
    model: Callable[[], str | None]  # the environment is read for each call
    limits: Limits | None
    account: Callable[[], Hashable]  # calls for the same one share their limits
    seller: Callable[[], str | None]  # whose prices hold
    prices: Prices  # the entry's, which win over the seller's
    variable: str | None = None  # that names the model, if `model` is a binding

    def given(self, variables: Mapping[str, Any]) -> Candidate:
        """A copy with the model that its binding names. Null stands for the `default_model`."""
        if self.variable is None:
            return self
        name = variables[self.variable]
        if name is None and self.model():
            return self
        if not (isinstance(name, str) and _MODEL_NAME.fullmatch(name)):
            raise ModelError(f"`model` is bound to {name!r:.80}, which is not the name of a model")
        return self._replace(model=lambda: name)


def candidates(setup: NodeSetup) -> list[Candidate]:
    fallbacks = enumerate(setup.config.get("fallbacks", ()))
    found = [
        _candidate(setup, setup.config, ()),
        *(_candidate(setup, each, ("fallbacks", n)) for n, each in fallbacks),
    ]
    return [candidate for candidate in found if candidate]


def _candidate(setup: NodeSetup, choice: Mapping[str, Any], place: Location) -> Candidate | None:
    id, model, keys = choice["provider"], choice.get("model"), (*place, "provider")
    variable = None
    if isinstance(model, Mapping):
        variable = f"@model{place[-1] if place else ''}"
        setup.bind(variable, model, *place, "model")
        model = None
    refuse_misspelt_override(
        setup, id, setup.provider_overrides, setup.providers.keys() | SERVICES.keys(), *keys
    )
    entry, override = setup.providers.get(id) or {}, setup.provider_overrides.get(id, {})
    if not isinstance(override, Mapping):
        return _of_object(setup, id, model, entry, override, keys, variable)
    if not (override or id in setup.providers or id in SERVICES):
        known = [*setup.providers, *setup.provider_overrides, *SERVICES]
        suggestion = did_you_mean(id, known) or "add it under `providers`"
        setup.fault(f"there is no provider `{id}`", *keys, suggestion=suggestion)
        return None
    remote = _remote(setup, id, entry, override, keys)
    if remote is None:
        return None
    settings = remote.settings
    setup.before_run(remote.check)
    if not (model or variable or settings.has_default_model):
        setup.fault("this node names no `model`, and its provider has no `default_model`", *keys)
    name = (lambda: model) if model else settings.default_model
    return Candidate(
        id,
        settings.service.id,
        remote,
        name,
        settings.limits,
        lambda: (id, settings.endpoint().address),
        settings.seller,
        settings.prices,
        variable,
    )


def _of_object(
    setup: NodeSetup,
    provider_id: str,
    model: str | None,
    entry: Mapping[str, Any],
    given: Any,
    keys: Location,
    variable: str | None,
) -> Candidate | None:
    """A provider that was given as an object. The entry's limits, prices and `default_model` still hold."""
    name: Callable[[], str | None] = lambda: model  # noqa: E731
    provider, kind, seller = given, provider_id, SELLERS.get(provider_id)
    if is_model(given):
        provider, kind, model = adapter_of(provider_id, given), given.system, given.model_name
        seller, variable = seller_at(given.base_url), None
    elif not callable(getattr(given, "complete", None)):
        setup.fault(
            f"provider `{provider_id}` was given to `load` as a {type(given).__name__}: give a mapping "
            "such as {'base_url': ...}, a pydantic-ai `Model`, or an object with a `complete` method",
            *keys,
        )
        return None
    if not model and (default := entry.get("default_model")):
        place = f"`default_model` of provider `{provider_id}`"
        for secret in provider_secrets_in(default):
            setup.fault(f"{place} may not read {secret}", *keys)
        name = partial(expand, default, place)
    account, limits = (provider_id, id(given)), Limits.of(entry)
    if limits and account not in GATES:
        with suppress(TypeError):  # it takes no weak reference
            weakref.finalize(given, GATES.pop, account, None)
    return Candidate(
        provider_id,
        kind,
        provider,
        name,
        limits,
        lambda: account,
        lambda: seller,
        entry.get("prices", {}),
        variable,
    )


def _remote(
    setup: NodeSetup, id: str, entry: Mapping[str, Any], override: Mapping[str, Any], keys: Location
) -> Remote | None:
    """The provider for an entry. All its nodes share it, so a mistake in the entry is reported once."""
    remotes: dict[tuple[str, str], Remote | None] = setup.shared.setdefault(Remote, {})
    key = id, repr(entry)  # a child workflow may have another entry with this id
    if key not in remotes:
        try:
            remotes[key] = Remote(Settings(id, entry, override))
        except BadSetting as error:
            remotes[key] = None
            if error.setting:
                setup.fault(str(error), at=("providers", id, error.setting))
            else:
                setup.fault(str(error), *keys)
    return remotes[key]
