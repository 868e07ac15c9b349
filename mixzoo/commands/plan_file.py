"""A plan as a config to edit and run, in which every guess about a column is written out."""

import hashlib
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from mixzoo.config import Config
from mixzoo.data.detect.plan import Entry, Plan
from mixzoo.data.spelling import is_number, spell

_PLANNED = ("columns", "missing", "levels", "tick_boxes", "multi_select")
_SIGNATURE = "# Written by mixzoo inspect, checksum "


def plan_yaml(plan: Plan, config: Config, folder: Path) -> str:
    """``folder`` is where the file will stand."""
    given = config.model_dump(mode="json", exclude_defaults=True)
    data = {key: value for key, value in given.pop("data", {}).items() if key not in _PLANNED}
    for key in data.keys() & {"path", "labels_path"}:
        if (path := Path(data[key])).is_relative_to(folder):
            data[key] = path.relative_to(folder).as_posix()
    lines = ["data:", *_pairs(data.items(), 1)]
    # Pixels and the items of a log are not worth listing.
    if (plan.schema.named or len(plan.entries) <= 200) and config.data.long is None:
        lines += _column_keys(plan, config)
        items = [entry for entry in plan.entries if entry.columns]
        families = [(e.name, "auto" if e.plausible.families else e.family) for e in items]
        family = ["  family:  # with auto, BIC chooses", *_pairs(families, 2)]
    else:
        lines += _pairs(
            config.data.model_dump(
                include=set(_PLANNED), exclude_defaults=True, mode="json"
            ).items(),
            1,
        )
        family = _pairs([("family", config.model.family)], 1)
    model = {"n_components": config.model.n_components} | given.pop("model", {})
    model.pop("family", None)
    lines += ["model:", *_pairs(model.items(), 1), *family]
    for section, values in given.items():
        lines += [f"{section}:", *_pairs(values.items(), 1)]
    text = "\n".join(lines) + "\n"
    return f"{_SIGNATURE}{_checksum(text)}.\n{text}"


def is_untouched_plan(path: Path) -> bool:
    with path.open(encoding="utf-8", errors="replace") as file:
        first = file.readline(100)
        return first.startswith(_SIGNATURE) and _checksum(file.read()) in first


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _column_keys(plan: Plan, config: Config) -> list[str]:
    items = [entry for entry in plan.entries if entry.columns]
    lines = ["  columns:  # put # before a column to leave it out, or remove the # to model it"]
    for entry in plan.entries:
        if entry.role in ("item", "left out"):
            about = spell(f"{entry.why}. {entry.question}").rstrip(". ")
            comment = "".join(filter(str.isprintable, about))
            lines.append(f"    {'' if entry.columns else '# '}- {_flow(entry.name)}  # {comment}")
    declared = config.data.missing
    missing = dict(declared) if isinstance(declared, dict) else {}
    for entry in items:
        codes = [*(() if isinstance(declared, dict) else declared), *entry.columns[0].missing]
        missing |= {entry.name: (*missing.get(entry.name, ()), *codes)} if codes else {}
    sections: list[tuple[str, str, dict[str, Any]]] = [
        (
            "missing",
            "each column's missing codes; [] says that it has none",
            {name: list(dict.fromkeys(own)) for name, own in missing.items()},
        ),
        (
            "levels",
            "each column's answers, in order",
            {name: list(own) for name, own in config.data.levels.items()}
            | {e.name: e.levels for e in items if _has_worded_levels(e)},
        ),
        (
            "multi_select",
            "what separates each column's options; {} says that none lists any",
            dict(e.columns[0].multi_select for e in items if e.columns[0].multi_select),
        ),
    ]
    for key, meaning, values in sections:
        lines += [f"  {key}:  # {meaning}", *_pairs(values.items(), 2)] if values else []
    if config.data.multi_select == {}:
        lines.append("  multi_select: {}")
    boxes = [e.name for e in items if e.columns[0].tick and not e.columns[0].multi_select]
    if boxes or config.data.tick_boxes is not None:
        lines.append(f"  tick_boxes: {_flow(boxes)}  # in these, a blank is a no")
    return lines


def _has_worded_levels(entry: Entry) -> bool:
    column = entry.columns[0]
    return column.tick is None and not all(map(is_number, column.levels))


def _pairs(pairs: Iterable[tuple[str, Any]], depth: int) -> list[str]:
    # YAML needs a "?" before a key of over 1,024 characters, which a question as a name can be.
    indent = "  " * depth
    keyed = ((_flow(key), _flow(value)) for key, value in pairs)
    return [
        f"{indent}{k}: {v}" if len(k) < 1000 else f"{indent}? {k}\n{indent}: {v}" for k, v in keyed
    ]


def _flow(value: Any) -> str:
    """A value as YAML on one line."""
    text = yaml.safe_dump(
        [value], default_flow_style=True, allow_unicode=True, width=math.inf, sort_keys=False
    )
    return text.strip()[1:-1]
