"""The order of answers that are words on a scale: agreement, frequency, amount or ranges."""

import math
import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import takewhile

from mixzoo.data import spelling
from mixzoo.data.table import Column

# Each ladder rises. Words between two commas stand on one rung.
_LADDERS = (
    "never|none of the time, almost never|hardly ever|very (rarely|seldom), rarely|seldom"
    "|a little of the time|not (very )?often, occasionally|once in a while, sometimes"
    "|some of the time, about half (of )?the time, (fairly|quite) often, often|frequently"
    "|regularly, very (often|frequently), usually|mostly|most of the time, (almost|nearly) always,"
    " always|all (of )?the time",
    "not at all|none|nothing, very little|not (very )?much, a little( bit)?|little|slightly,"
    " some|somewhat, moderately|a (moderate|fair) amount, quite( a (bit|lot))?|fairly,"
    " a lot|much|very, very much|a great deal, extremely|completely",
    "not at all, several days, more than half the days, nearly every day",
    "terrible|awful, very (poor|bad), poor|bad, below average, fair, average|ok|okay|neutral"
    "|neither .*, above average, good, very good, excellent|outstanding",
    "none, very (low|mild|small), low|mild|small, medium|moderate|middle|average,"
    " high|severe|large, very (high|severe|large)|extreme",
)
# How strongly a word is said, before or after it. The bare word has the strength 5.
_DEGREES = {
    "not at all": -9,
    "not (very|so|too|that)": -1,
    "not": -5,
    "extremely|completely|totally|entirely|very strongly|absolutely": 7,
    "very much|very|strongly|highly|much|definitely|a lot": 6,
    "quite|mostly": 4,
    "moderately|fairly|probably": 3,
    "somewhat|partly|partially|tend to|rather": 2,
    "slightly|a little|a bit|mildly": 1,
}
_NEUTRAL = r"neither .*|neutral|undecided|in between|(about )?the same|.* or (.*not|dis\w+|un\w+)"
_NEGATIVE = (
    r"dis\w+|un(?!der)\w+|in(effective|adequate|accurate|appropriate)|opposed?|bad|poor|worse"
    r"|difficult|hard|negative|false|not?"
)
_OFF_SCALE = rf"{spelling.NO_ANSWER}|^other\b|^n/?a$"
_LOWEST = r"never|none|not at all.*|(strongly|very|extremely|completely) (dis|un)\w+"
_HIGHEST = r"always|(strongly|very|extremely|completely)( \w+)?"
_LEADING_NUMBER = re.compile(
    r"((?P<below>under|below|less than|fewer than|up to|[<≤]=?)|(?P<above>over|above|more than"
    r"|[>≥]=?))? ?[(\[]?[$€£]?(?P<number>-?(\d{1,3}(,\d{3})+|\d+)(\.\d+)?|-inf)(?P<thousands>k\b)?"
)
_TIME_UNIT = r"(?<![a-z])(minute|hour|day|week|month|year|(?:min|hr|wk|mo|yr|[ap]\.?m)\b)"
_DAYS = {"day": 1, "week": 7, "fortnight": 14, "month": 30, "year": 365}
_PERIOD = re.compile(rf"\b(a|per|every|each|most|every few) (?P<unit>{'|'.join(_DAYS)})s?\b")
_TIMES = {"once": 1, "twice": 2, "a couple": 2, "a few": 3, "several": 4, "many": 6}

_SHORTEST_SCALE, _LONGEST_NUMBERED_SCALE = 3, 11

Ranker = Callable[[str], float | None]


def scale_order(keys: Sequence[str]) -> list[str] | None:
    """The answers from low to high, if they form a scale. "Don't know" and its kin come last."""
    # Numbers don't order "2 days" and "1 week".
    joined = " ".join(keys)
    numbered = re.search(r"\d", joined) and len(set(re.findall(_TIME_UNIT, joined))) <= 1
    rankers: list[Ranker] = [_times_a_year, *[place_among_numbers] * bool(numbered)]
    rankers += [partial(_rung, ladder) for ladder in _LADDERS]
    rankers.append(_poles(keys))
    for rank in rankers:
        if any(rank(key) is None and not spelling.fits(_OFF_SCALE, key) for key in keys):
            continue
        ranks = {key: own for key in keys if (own := rank(key)) is not None}
        if len(set(ranks.values())) >= 2:
            return sorted(ranks, key=ranks.__getitem__) + [key for key in keys if key not in ranks]
    return None


def scale_scores(column: Column) -> list[float]:
    """What each of a rating scale's first answers counts as: its number, or its place from 1.

    "Don't know" and its kin have no score, and neither has any answer of another kind of item.
    """
    if len(column.levels) < _SHORTEST_SCALE:
        return []
    answers = list(takewhile(lambda text: not _is_off_scale(text), column.levels))
    if len(answers) < _SHORTEST_SCALE:
        return []
    if len(answers) <= _LONGEST_NUMBERED_SCALE and all(map(spelling.is_number, answers)):
        return list(map(spelling.as_number, answers))
    return [1.0 + place for place in range(len(answers))] if column.ordered else []


@lru_cache(maxsize=4096)
def _is_off_scale(answer: str) -> bool:
    return spelling.fits(_OFF_SCALE, spelling.level_key(answer))


def place_among_numbers(key: str) -> float | None:
    """Where "18-24", "5+", "(0, 10]", "under 18" or the named end of a numbered scale stands."""
    if found := _LEADING_NUMBER.match(key):
        number = float(found["number"].replace(",", "")) * (1000 if found["thousands"] else 1)
        return number + 1e-6 * (bool(found["above"]) - bool(found["below"]))
    if re.fullmatch(_LOWEST, key):
        return -math.inf
    return math.inf if re.fullmatch(_HIGHEST, key) else None


def _rung(ladder: str, key: str) -> float | None:
    rungs = enumerate(ladder.split(","))
    return next((place for place, words in rungs if re.fullmatch(words.strip(), key)), None)


def _times_a_year(key: str) -> float | None:
    """How often "weekly" or "2-3 times a month" is."""
    if key in ("never", "not at all", "less often", "rarely", "seldom"):
        return 0.0 if key.startswith("n") else 0.1
    key = key.replace("daily", "a day").replace("annually", "a year")
    key = re.sub(rf"({'|'.join(_DAYS)})ly", r"a \1", key)
    if (period := _PERIOD.search(key)) is None:
        return None
    before = key[: period.start()]
    counts = [*map(int, re.findall(r"\d+", before)), *(n for t, n in _TIMES.items() if t in before)]
    times = (sum(counts) / len(counts) if counts else 1) / (3 if "every few" in key else 1)
    nudge = 0.9 if re.search("less|almost|nearly|most", key) else 1.1 if "more" in key else 1.0
    return times * nudge * 365 / _DAYS[period["unit"]]


def _poles(keys: Sequence[str]) -> Ranker:
    """Rank degrees of one word and of its opposite, such as "very unlikely" and "quite likely"."""
    neutral = [key for key in keys if re.fullmatch(_NEUTRAL, key)]
    said = {k: _degree(k) for k in keys if k not in neutral and not spelling.fits(_OFF_SCALE, k)}
    stems = {stem for _, stem in said.values()}
    negative = {stem for stem in stems if re.fullmatch(_NEGATIVE, stem)}
    # "Yes" and "No" alone are no scale, and neither are "Union" and "Retail".
    graded = neutral or any(stem != key for key, (_, stem) in said.items())
    opposites = any(stem.endswith(other) for stem in negative for other in stems - negative)
    ranks: dict[str, float] = {}
    if len(negative) <= 1 and len(stems - negative) <= 1 and (graded or opposites):
        ranks = {key: -own if stem in negative else own for key, (own, stem) in said.items()}
        ranks |= dict.fromkeys(neutral, 0.0)
    return ranks.get


def _degree(key: str) -> tuple[float, str]:
    """How strongly an answer says its stem, and that stem."""
    key = re.sub(r"^not (.+) at all$", r"not at all \1", key)
    for words, strength in _DEGREES.items():
        if found := re.fullmatch(rf"(?:{words}) (?P<stem>.+)", key):
            return strength, found["stem"]
        if strength > 0 and (found := re.fullmatch(rf"(?P<stem>.+?),? (?:{words})", key)):
            return strength, found["stem"]
    return 5, key
