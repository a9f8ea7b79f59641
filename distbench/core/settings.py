"""The base class of config sections, and validation that gives readable error messages."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationError,
)

from distbench.core.errors import InputError, get_config_keys, make_unknown_name_error
from distbench.core.storage import get_uri_scheme, is_path_like, to_path

M = TypeVar("M")


class SettingsModel(BaseModel):
    """A frozen group of config keys. An unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def raise_if_uri(value: object, parameter: str) -> None:
    """Raise InputError, naming `parameter`, if `value` is a str or path that has a URI scheme.

    Any other value passes, such as None or a DataFrame. Call this before the path is made absolute.
    """
    if scheme := get_uri_scheme(value):
        # Only the scheme is quoted: the rest of a URI may contain credentials.
        raise InputError(
            f"{parameter} is a URI ({scheme}://...), but must be a local path. "
            "Copy the files, or mount the storage."
        )


def to_local_path(value: str | Path, parameter: str = "The path") -> Path:
    """Convert `value` to a Path. Raises InputError, naming `parameter`, if it is a URI."""
    raise_if_uri(value, parameter)
    return Path(value)


def _validate_path(value: Any) -> Path:
    if not is_path_like(value):
        raise ValueError("Input should be a path or a URI.")
    return to_path(value)


LocalPath = Annotated[
    Path, BeforeValidator(lambda value: to_local_path(value) if is_path_like(value) else value)
]
# A config key that takes a local path or an object store URI.
StoragePath = Annotated[
    Path, PlainValidator(_validate_path), PlainSerializer(str, when_used="json")
]


def require_distinct(values: Iterable[Hashable], hint: str = "") -> None:
    """Raise ValueError, with `hint` appended, if `values` has a duplicate.

    The result rows of duplicate config entries would be indistinguishable.
    """
    for value, count in Counter(values).items():
        if count > 1:
            raise ValueError(f"{value!r} is given {count} times.{hint}")


def format_object_name(value: Any) -> str:
    """Return "<name>" to record the Python object `value`, whose repr may hold data or secrets."""
    return f"<{getattr(value, '__qualname__', type(value).__name__)}>"


def validate_settings[M](model: type[M], keys: Mapping[str, Any]) -> M:
    """Return an instance of the pydantic model or dataclass `model`, built from `keys`.

    Raises InputError with one line for each validation error.
    """
    try:
        return TypeAdapter(model).validate_python(keys)
    except ValidationError as error:
        message = "\n".join(_describe_validation_errors(error, model))
        # pydantic stores the exception that a validator raised under ctx["error"].
        causes = (detail.get("ctx", {}).get("error") for detail in error.errors())
        config_keys = [
            key
            for cause in causes
            if isinstance(cause, BaseException)
            for key in get_config_keys(cause)
        ]
        raise InputError(message, config_keys=config_keys) from None


def _describe_validation_errors(error: ValidationError, model: type) -> Iterator[str]:
    """Yield one line for each problem in `error`, prefixed by its key path in `model`."""
    failed_entries = {detail["loc"][0] for detail in error.errors() if len(detail["loc"]) > 1}
    for detail in error.errors():
        location, message = detail["loc"], detail["msg"].removeprefix("Value error, ")
        key_path = "".join(
            f"[{step}]" if isinstance(step, int) else f".{step}" for step in location
        )
        if detail["type"] == "extra_forbidden":
            yield _describe_unknown_key(location, model)
        # pydantic also reports a list as too short if all its entries are invalid.
        elif not (detail["type"] == "too_short" and location[0] in failed_entries):
            message = message.replace("valid tuple", "list, as in [a, b]").replace("Tuple", "List")
            yield f"{key_path.lstrip('.') or 'config'}: {message}"


def _describe_unknown_key(location: tuple[int | str, ...], root: type) -> str:
    """Return the message for the unknown key at `location` in the model `root`."""
    key = str(location[-1])
    models = list(_find_model_types(root))
    for step in map(str, location[:-1]):
        fields = [model.model_fields[step] for model in models if step in model.model_fields]
        models = [
            inner for field in fields for inner in _find_model_types(field.annotation)
        ] or models
    return str(
        make_unknown_name_error(
            "key", key, (name for model in models for name in model.model_fields)
        )
    )


def _find_model_types(annotation: Any) -> Iterator[type[BaseModel]]:
    """Yield the pydantic models in `annotation`, including those among its type arguments."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _find_model_types(argument)
