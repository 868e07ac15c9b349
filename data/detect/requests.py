"""What the user's settings ask of each column. No guess goes against any of it."""

from collections.abc import Mapping

from mixzoo.data.detect.exposures import ExposureRequests
from mixzoo.data.detect.plan import Role
from mixzoo.data.errors import InputError, suggestion
from mixzoo.data.formulas import terms_of
from mixzoo.data.options import DataOptions
from mixzoo.data.sheet import Sheet
from mixzoo.data.table import AMOUNTS, Kind

Families = str | Mapping[str, str] | None


class Requests:
    """Every column is named as the ``first`` sheet spells it."""

    def __init__(
        self, first: Sheet, options: DataOptions, family: Families, kinds: Mapping[str, Kind]
    ) -> None:
        self.kinds = kinds
        for name in options.described:
            first.find(name)
        self.group = None if options.group is None else first.find(options.group)
        self.terms = terms_of([*filter(None, [self.group]), *options.covariates], first)
        self.three_step_terms = terms_of(options.three_step_covariates, first)
        self.outcomes = list(dict.fromkeys(map(first.find, options.outcomes)))
        self.exposures = ExposureRequests(first, options)
        # The columns that are no items, but are read as those are.
        self.inputs: dict[str, Role] = dict.fromkeys(self.exposures.exposure.columns, "exposure")
        self.inputs |= dict.fromkeys(self.exposures.trials.columns, "trials")
        self.inputs |= dict.fromkeys(self.outcomes, "outcome")
        self.inputs |= {n: "covariate" for term in self.terms + self.three_step_terms for n in term}
        self.inputs |= {} if self.group is None else {self.group: "group"}
        roles: tuple[Role, ...] = ("id", "time", "label", "frequency", "weight", "strata", "psu")
        named = {role: getattr(options, role) for role in roles}
        self.reserved = {first.find(name): role for role, name in named.items() if name is not None}
        self.reserved |= self.inputs
        listed = list(dict.fromkeys(map(first.find, options.columns or ())))
        self.candidates = listed or [name for name in first.names if name not in self.reserved]

        if isinstance(family, Mapping):
            families = {first.find(str(name)): chosen for name, chosen in family.items()}
        else:
            families = dict.fromkeys(self.candidates, family) if family else {}
        for chosen in ({family} if isinstance(family, str) else {*families.values()}) - {
            "auto",
            *kinds,
        }:
            raise InputError(
                f"unknown family {chosen!r}; {suggestion(str(chosen), kinds)} (for one of your "
                "own, pass its class, or its file in --families)"
            )
        self.families = {name: chosen for name, chosen in families.items() if chosen != "auto"}
        named_items = (name for name in self.candidates if name in self.families)
        self.exposures.settle_by_family(
            {name: self.families[name] for name in named_items if self.kind(name) == "count"}
        )
        self.singled_out = set(families if isinstance(family, Mapping) else ())
        for name in filter(self.reserved.__contains__, listed):
            role = self.reserved[name]
            article = {"covariate": "a", "outcome": "an"}.get(role, "the")
            raise InputError(f"{name!r} can't be both an item and {article} {role}")

        self.levels = first.by_column(options.levels)
        self.separators = first.by_column(options.multi_select or {})
        self.boxes = set(map(first.find, options.tick_boxes or ()))
        own_codes = options.missing if isinstance(options.missing, dict) else {}
        self.with_own_codes = set(first.by_column(own_codes))
        # Whatever the user named is an item, however it looks. An array has no identifiers.
        self.insisted = set(self.candidates if listed or not first.named else ())
        self.insisted |= {*self.singled_out, *self.levels, *self.separators, *self.boxes}
        self.insisted |= self.exposures.singled_out

    def kind(self, name: str) -> Kind | None:
        """The kind of values that the user's settings give a column."""
        if name in self.families:
            return self.kinds[self.families[name]]
        return "count" if name in self.exposures else None

    def allows_ticks(self, name: str) -> bool:
        """Whether it is left open to read a column as a tick box or a multi-select."""
        kind = self.kind(name)
        as_it_is = kind in AMOUNTS or (kind == "choice" and name in self.singled_out)
        return not (as_it_is or name in self.levels)
