"""The columns that survey tools add to an export, beside the answers."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from mixzoo.data.spelling import fold


class _Tool(NamedTuple):
    """Patterns of names in lower case, with one ``_`` for any run of other signs than letters."""

    own: str  # no question would have such a name
    shared: str  # a question could, so these count only beside one of the tool's own
    least: int  # how many names of either kind show that the tool wrote the file
    sign: str = "(?!)"  # or this shows it, in all the names as they are, one on each line


_TOOLS = {
    "Qualtrics": _Tool(
        r"duration_in_seconds|response_?id|ip_?address|recorded_?date|response_?set"
        r"|recipient_?(last_?name|first_?name|email)|external_?(data_?)?reference"
        r"|q_(recaptcha|relevant_?id|ballot_?box|total_?duration|duplicate|url$|terminate).*",
        r"(start|end)_?date|status|response_type|progress|finished|name|email_?address"
        r"|distribution_?channel|user_?language|location_?(latitude|longitude|accuracy)"
        r"|q_(language|chl|data_?policy.*)"
        r"|.+_((first|last)_click|page_submit|click_count)"  # timers
        r"|[^_]+(_\d+)?_do(_\d+)?|(fl_|q)\d+_do_.+|do_(br|bl|q)_.+"  # the order of display
        r"|(q\d+|meta\w*)_(browser|version|operating_system|resolution)",
        3,
    ),
    "LimeSurvey": _Tool(
        r"submitdate|date_submitted|lastpage|start_?language|ipaddr|refurl|referrer_url"
        r"|interviewtime.*|grouptime\d+.*|(group|question)_time_.+|date_last_action",
        r"id|response_id|last_page|seed|token|access_code|startdate|date_started|datestamp"
        r"|ip_address|total_time|[gq]\d\w*time(_question_time.*)?",
        3,
    ),
    "SurveyMonkey": _Tool(
        r"collector_?id|custom_data(_\d+)?",
        r"respondent_?id|(start|end)_?date|date_(created|modified)|ip_address|email_address"
        r"|(first|last)_?name|custom_\d+",
        3,
    ),
    "REDCap": _Tool(
        r"redcap_.+|record_id|repeat_(instrument|instance)|data_access_group"
        r"|survey_(identifier|timestamp)",
        r"event_name|.+_timestamp|(.+_)?complete(_\d+)?",
        2,
        r"___\w|(?m:^Complete\?$)|\A\w*id\n[\s\S]*_complete\Z",
    ),
}


def export_columns(titles: Mapping[str, str]) -> dict[str, str]:
    """The columns whose titles show them to be metadata, each with the tool that wrote it."""
    words = {name: re.sub(r"[\W_]+", "_", fold(text)).strip("_") for name, text in titles.items()}
    found, lines = [], "\n".join(titles.values())
    for title, tool in _TOOLS.items():
        own = [name for name in words if re.fullmatch(tool.own, words[name])]
        shared = [name for name in words if re.fullmatch(tool.shared, words[name])]
        known = (own and len(own) + len(shared) >= tool.least) or re.search(tool.sign, lines)
        found.append(dict.fromkeys(own + shared, title) if known else dict.fromkeys(own, "export"))
    # Where two tools use a name, the one that explains more columns is named.
    return {name: title for own in sorted(found, key=len) for name, title in own.items()}
