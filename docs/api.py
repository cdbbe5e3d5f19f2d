"""Keeps what users don't pass out of the signatures in the API reference."""

import griffe


class HideInternals(griffe.Extension):
    def on_class_members(self, *, cls, **_):
        """Drops the constructor of a class whose docstring lists no arguments: only loopledger makes it."""
        if "__init__" in cls.members and "Args:" not in (cls.docstring.value if cls.docstring else ""):
            cls.del_member("__init__")

    def on_function_instance(self, *, func, **_):
        func.parameters = griffe.Parameters(*(p for p in func.parameters if not p.name.startswith("_")))
