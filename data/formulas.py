"""The terms that a list of covariates stands for. Formulaic parses them, and nothing is run."""

import re
from collections.abc import Iterable

from mixzoo.data.covariates import Term
from mixzoo.data.errors import InputError, suggestion
from mixzoo.data.sheet import Sheet


def terms_of(entries: Iterable[str], sheet: Sheet) -> list[Term]:
    """Each entry is a column or a formula. Columns are named as the sheet spells them."""
    terms: dict[frozenset[str], Term] = {}
    for entry in entries:
        for names in [[entry]] if sheet.has(entry) else _parsed(entry, sheet):
            term = tuple(dict.fromkeys(map(sheet.find, names)))
            terms.setdefault(frozenset(term), term)
    return sorted(terms.values(), key=len)


def _parsed(entry: str, sheet: Sheet) -> list[list[str]]:
    from formulaic import Formula, SimpleFormula
    from formulaic.errors import FormulaicError

    def refusal(reason: str) -> InputError:
        hint = suggestion(entry, sheet.names)
        return InputError(f"the covariate {entry!r} is not a column ({hint}), and {reason}")

    try:
        formula = Formula(entry)
    except (FormulaicError, SyntaxError, ValueError):
        raise refusal("no formula such as age * party; put `backticks` round odd names") from None
    if not isinstance(formula, SimpleFormula) or len(formula) < 2 or str(formula[0]) != "1":
        raise refusal("a formula may only join columns, with +, : and *")
    if re.search(r"[\w`]\s*(\*\*|\^)|(\b\w+)\s*[*:]\s*\2\b", entry):  # which a formula would drop
        raise refusal("a formula has no powers of a column; add the square as a column")
    factors = [term.factors for term in list(formula)[1:]]
    if any(own.eval_method.value != "lookup" for term in factors for own in term):
        raise refusal("functions are not run; add what it computes as a column")
    return [[own.expr for own in term] for term in factors]
