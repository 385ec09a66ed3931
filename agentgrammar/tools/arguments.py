"""The class that holds a call's validated arguments, made at run time for each tool.

Pickle can't import such a class by name. So an instance travels as its names and values, and comes
back as an equal instance of a class with the same fields, in a process that may not have the tool.
"""

from functools import lru_cache
from typing import Any, Final, cast

from pydantic import BaseModel, ConfigDict, Field, create_model

_CONFIG: Final = ConfigDict(protected_namespaces=())

_Aliases = tuple[tuple[str, str | None], ...]


def arguments_class(tool_name: str, fields: dict[str, Any]) -> type[BaseModel]:
    """`fields` are as `create_model` takes them."""
    bases: Any = (_Arguments, BaseModel)
    model: type[BaseModel] = create_model(tool_name, __base__=bases, __config__=_CONFIG, **fields)
    return model


class _Arguments:
    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Arguments):
            return NotImplemented
        return (type(self).__name__, vars(self)) == (type(other).__name__, vars(other))

    def __reduce__(self) -> tuple[Any, ...]:
        model = cast(BaseModel, self)
        fields = type(model).model_fields
        aliases = tuple((name, field.serialization_alias) for name, field in fields.items())
        return _blank, (type(model).__name__, aliases), model.__getstate__()


def _blank(tool_name: str, aliases: _Aliases) -> BaseModel:
    return object.__new__(_untyped_class(tool_name, aliases))


@lru_cache(maxsize=256)
def _untyped_class(tool_name: str, aliases: _Aliases) -> type[BaseModel]:
    fields = {name: (Any, Field(serialization_alias=alias)) for name, alias in aliases}
    return arguments_class(tool_name, fields)
