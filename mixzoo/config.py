"""Read and validate a run's configuration."""

import re
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, Field, NonNegativeFloat, ValidationError

from mixzoo.data.errors import InputError, suggestion
from mixzoo.data.options import DataOptions, Section, Text, as_list
from mixzoo.data.table import Covariance
from mixzoo.inference.settings import (
    DEFAULT_COMPONENTS,
    MAX_COMPONENTS,
    Components,
    Correction,
    Method,
    SelectionOptions,
    Settings,
)

_BY_COLUMN = ("model.family.", "data.missing.", "data.valid.", "data.levels.", "data.multi_select.")


def _sizes(value: Any) -> Any:
    """Spell out "1-4,6"."""
    if not isinstance(value, str):
        return as_list(value)
    if value.strip().lower() == "auto":
        return "auto"
    if not re.fullmatch(r"\d+(-\d+)?(,\d+(-\d+)?)*", text := value.replace(" ", "")):
        raise ValueError("write a number, a range such as 1-6, a list such as 2,4, or auto")
    ends = [[min(int(n), MAX_COMPONENTS + 1) for n in part.split("-")] for part in text.split(",")]
    return [size for end in ends for size in range(min(end), max(end) + 1)]


class ModelOptions(Section):
    family: str | dict[Text, str] | None = None
    covariance: Covariance | Literal["auto"] = "auto"
    n_components: Annotated[
        Annotated[list[Components], Field(min_length=1)] | Literal["auto"], BeforeValidator(_sizes)
    ] = [DEFAULT_COMPONENTS]
    membership: Literal["dirichlet", "stick_breaking"] = "dirichlet"
    transitions: Literal["same", "by_wave"] = "same"
    covariates_on: Literal["both", "initial", "transitions"] = "both"
    prior: dict[str, Any] = {}

    @property
    def named_covariance(self) -> Covariance | None:
        return None if self.covariance == "auto" else self.covariance


class InferenceOptions(Settings):
    methods: Annotated[list[Method], BeforeValidator(as_list), Field(min_length=1)] = ["svi", "em"]
    checkpoint_seconds: NonNegativeFloat = 10.0


class OutputOptions(Section):
    names: Annotated[list[Text], BeforeValidator(as_list)] = []
    report: bool = True
    intervals: bool | Literal["auto"] = "auto"
    correction: Correction = "auto"


class Config(Section):
    data: DataOptions = DataOptions()
    model: ModelOptions = ModelOptions()
    inference: InferenceOptions = InferenceOptions()
    selection: SelectionOptions = SelectionOptions()
    output: OutputOptions = OutputOptions()


def default_methods(membership: str) -> list[Method]:
    """EM has no prior, so beside stick-breaking it would only fit another model."""
    return ["svi"] if membership == "stick_breaking" else InferenceOptions().methods


def validated[S: BaseModel](section: type[S], values: Mapping[str, Any]) -> S:
    """Build a section, or say in one line what is wrong with it."""
    try:
        return section.model_validate(values)
    except ValidationError as error:
        problems = error.errors()
    first, path, known = problems[0], [], section
    for key in map(str, first["loc"]):
        path.append(key)
        if key not in known.model_fields:
            keys = {name: ".".join([*path[:-1], name]) for name in known.model_fields}
            homes = [f"{name}.{key}" for name, part in Config() if key in type(part).model_fields]
            at_home = homes and section is Config
            hint = f"did you mean {homes[0]!r}?" if at_home else suggestion(key, keys)
            raise InputError(f"unknown key {'.'.join(path)!r}; {hint}")
        inner = known.model_fields[key].annotation
        if (
            not (isinstance(inner, type) and issubclass(inner, BaseModel))
            or key == first["loc"][-1]
        ):
            break
        known = inner  # type: ignore[assignment]
    # A value that may have several types fails once for each.
    own = [p["msg"] for p in problems if p["loc"][: len(path)] == tuple(path)]
    wants = [re.sub(r"^(Input|Value error,) | or instance of \w+", "", text) for text in own[:3]]
    shown = repr(first["input"])[:60]
    raise InputError(f"{'.'.join(path)} can't be {shown}: {', or '.join(dict.fromkeys(wants))}")


def _is_text(letter: str, tag: str) -> bool:
    return tag.endswith("timestamp") or (tag.endswith("bool") and letter in "yYnNoO")


class _Loader(yaml.SafeLoader):
    """YAML in which ``no``, ``on`` and dates stay text, for they are answers and column names."""

    yaml_implicit_resolvers = {
        letter: [(tag, pattern) for tag, pattern in resolvers if not _is_text(letter or "", tag)]
        for letter, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def _parse(text: str | bytes, name: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        cause = getattr(error, "problem", None) or "it must be UTF-8 text"
        raise InputError(f"{name}{where} is not valid YAML: {cause}") from None


def shipped_configs() -> dict[str, Path]:
    folder = Path(str(files("mixzoo.data"))).parent / "configs"
    return {path.name: path for path in sorted(folder.glob("*.yaml"))}


def config_path(name: str) -> Path:
    path, shipped = Path(name).expanduser(), shipped_configs()
    if path.is_file():
        return path
    if (key := name.removesuffix(".yaml") + ".yaml") not in shipped:
        raise InputError(f"there is no config {name!r}; {suggestion(name, shipped)}")
    return shipped[key]


def read_config(name: str | None, overrides: Sequence[tuple[str, Any]] = ()) -> Config:
    """A config by its path or its shipped name, with dotted keys set over it."""
    tree: dict[str, Any] = {}
    if name is not None:
        path = config_path(name)
        content = _parse(path.read_bytes(), name) or {}
        if not isinstance(content, dict):
            raise InputError(f"{name} must hold sections such as data: and model:")
        tree = {key: {} if value is None else value for key, value in content.items()}
        _anchor_paths(tree, path.parent)
    for key, value in overrides:
        set_key(tree, key, value)
    _anchor_paths(tree, Path.cwd())
    config = validated(Config, tree)
    if "methods" not in config.inference.model_fields_set:
        set_key(tree, "inference.methods", default_methods(config.model.membership))
        config = validated(Config, tree)
    if config.data.path is not None and config.data.dataset is not None:
        raise InputError("data has both a path and a dataset; keep one")
    return config


def parse_setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set takes KEY=VALUE, such as inference.seed=7, not {text!r}")
    # To YAML a mark such as ? or - is syntax. Here it is a missing code or a separator.
    is_mark = re.fullmatch(r"[^\w\[\]{}'\"~]+", value)
    return key.strip(), value if is_mark else _parse(value, f"--set {key}")


def set_key(tree: dict[str, Any], key: str, value: Any) -> None:
    # A column's name may hold dots.
    *parents, last = key.split(".", 2 if key.startswith(_BY_COLUMN) else -1)
    for parent in parents:
        if isinstance(tree.get(parent), list | tuple) and tree[parent] and key.startswith("data."):
            raise InputError(f"data.{parent} is a list for all columns, so {key} can't be set too")
        if not isinstance(tree.get(parent), dict):
            tree[parent] = {}
        tree = tree[parent]
    tree[last] = value
    if key in ("data.path", "data.dataset"):  # one source takes the place of the other
        tree.pop("dataset" if last == "path" else "path", None)


def _anchor_paths(tree: dict[str, Any], folder: Path) -> None:
    data = tree.get("data")
    for key in ("path", "labels_path"):
        if isinstance(data, dict) and isinstance(data.get(key), str):
            data[key] = str((folder / Path(data[key]).expanduser()).absolute())


def config_yaml(config: Config) -> str:
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
