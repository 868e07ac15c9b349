"""Whether a column's decimal mark is the point or the comma."""

import pyarrow as pa

from mixzoo.data.spelling import matching, without_units


def decimal_mark(texts: pa.Array, usual_mark: str | None) -> tuple[str, int | None]:
    """The mark, and the place of a text such as "1,234" if nothing settles what that means.

    ``usual_mark`` is the mark that goes with the file's separator, where there is one.
    """
    bare = without_units(texts)
    is_marked = matching(bare, r"^[+-]?[0-9 ]*[.,][0-9., ]*[0-9]([eE][+-]?[0-9]+)?$")
    marked = bare.filter(is_marked)
    if not len(marked) or _lists_of_codes(marked, usual_mark):
        return ".", None
    telling = marked.filter(~matching(marked, r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"))
    if len(telling):
        # The last mark is the decimal one, unless the same mark also stands before it.
        comma_last = matching(telling, r",[^.,]*$")
        repeated = matching(telling, r"^[^.]*,[^.]*,[^.]*$|^[^,]*\.[^,]*\.[^,]*$")
        return ("," if (comma_last != repeated).mean() > 0.5 else "."), None
    first = int(is_marked.argmax())
    if matching(texts, "[$£¥円]").any():
        return ".", None
    if "," in marked[0].as_py():
        return usual_mark or ".", None if usual_mark else first
    return ".", first if usual_mark == "," else None


def _lists_of_codes(marked: pa.Array, usual_mark: str | None) -> bool:
    """Whether texts such as "1,3" list the boxes that were ticked."""
    if not matching(marked, r"^[1-9][0-9]?(, ?[1-9][0-9]?)+$").all():
        return False
    lists = [[int(code) for code in text.split(",")] for text in marked.to_pylist()]
    rising = all(codes == sorted(set(codes)) for codes in lists)
    halves = all(codes[1:] == [5] for codes in lists)
    return max(map(len, lists)) > 2 or (usual_mark == "." and rising and not halves)
