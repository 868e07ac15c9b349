"""``mixzoo inspect`` and ``mixzoo.inspect``: the plan for a data set, without PyTorch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mixzoo.commands.overwriting import check_output_file
from mixzoo.commands.plan_file import is_untouched_plan, plan_yaml
from mixzoo.config import Config, ModelOptions, validated
from mixzoo.data.detect.families import KINDS
from mixzoo.data.detect.plan import Plan
from mixzoo.data.options import DataOptions
from mixzoo.data.scratch import staged
from mixzoo.data.source import Source
from mixzoo.report.reading import full_plan, printable


def inspect(X: Any, family: Any = None, **data_options: Any) -> Plan:
    """How ``Mixture.fit`` would read ``X``. ``data_options`` are the ``data`` keys of a config."""
    source, kinds = Source(X, validated(DataOptions, data_options)), KINDS
    chosen = family.values() if isinstance(family, Mapping) else [family]
    if any(isinstance(own, type) for own in chosen):  # whoever has a class has PyTorch already
        from mixzoo.own_families import by_name, kinds_of

        family, catalogue = by_name(family)
        kinds = kinds_of(catalogue)
    return source.plan(validated(ModelOptions, {"family": family}).family, True, kinds)


def show_plan(
    config: Config,
    config_file: Path | None,
    out: Path | None,
    overwrite: bool,
    families: Sequence[Any] = (),
) -> None:
    kinds = KINDS | {family.name: family.kind_of_values() for family in families}
    source = Source(options=config.data)
    if out is not None:
        inputs = [*source.paths, *filter(None, [config_file, config.data.labels_path])]
        what = "a plan as inspect wrote it"
        check_output_file(out, overwrite, inputs, what, is_untouched_plan)
    plan = source.plan(config.model.family, True, kinds, config.model.named_covariance)
    print(full_plan(plan), flush=True)
    if out is not None:
        with staged(out) as draft:
            draft.write_text(plan_yaml(plan, config, out.resolve().parent), encoding="utf-8")
        print(printable(f"The plan is in {out}. Edit it, and run: mixzoo train --config {out}"))
    # Whatever would stop a fit stops here too, with the plan above it for reference.
    for _ in source.tables(plan.schema):
        pass
