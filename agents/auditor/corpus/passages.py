"""What a selector looks for in a document's text, so that a sample can show that part."""

import re
from collections.abc import Collection, Iterator

from assayline.ledger.selectors.sql import Node, arguments_of, parse, walk

_LIKE = {"~~", "~~*", "like_escape", "ilike_escape"}
_VERBATIM = {"contains", "strpos", "instr", "position", "starts_with", "^@", "prefix", "ends_with", "suffix"}
_REGULAR = {"regexp_matches", "regexp_full_match", "regexp_extract", "regexp_extract_all"}
_CHANGES_CASE = {"lower", "upper", "lcase", "ucase"}
_MOST = 8


def patterns_in(selector: str, metadata: Collection[str]) -> list[str]:
    """RE2 patterns, in the selector's order. Tests on `metadata`, and those under NOT, point at no passage."""
    return list(dict.fromkeys(filter(None, _patterns(parse(selector), metadata))))[:_MOST]


def escaped(text: str) -> str:
    return re.escape(text).replace("\0", r"\x00")


def _patterns(value: object, metadata: Collection[str]) -> Iterator[str | None]:
    if isinstance(value, dict):
        if value.get("type") == "OPERATOR_NOT":
            return
        if value.get("class") == "FUNCTION":
            yield _pattern(value, metadata)
        value = list(value.values())
    if isinstance(value, list):
        for inner in value:
            yield from _patterns(inner, metadata)


def _pattern(call: Node, metadata: Collection[str]) -> str | None:
    name, arguments = call["function_name"].lower(), arguments_of(call)
    *receiver, _ = call["qualified_name"]["path"]
    if receiver and receiver != ["main"]:
        arguments = [{"column_names": receiver}, *arguments]
    if len(arguments) < 2 or (sought := _constant(arguments[1])) is None:
        return None
    subject = list(walk(arguments[0]))
    if all(".".join(node["column_names"]).lower() in metadata for node in subject if "column_names" in node):
        return None
    option = (_constant(arguments[-1]) or "") if len(arguments) > 2 else ""
    any_case = any(node.get("function_name", "").lower() in _CHANGES_CASE for node in subject)
    if name in _LIKE:
        pattern, any_case = _from_like(sought, option), any_case or name in ("~~*", "ilike_escape")
    elif name in _VERBATIM:
        pattern = escaped(sought) + "$" * (name in ("ends_with", "suffix"))
    elif name in _REGULAR:
        # A wildcard in front would move the match to the start of the document.
        pattern = "(?s)" * ("s" in option) + re.sub(r"^(\(\?\w+\))?\^?\.\*\??", r"\1", sought)
        any_case = any_case or "i" in option
    else:
        return None
    return pattern and "(?i)" * any_case + pattern


def _constant(node: Node) -> str | None:
    """A string, or one that is put together with `||` and `chr`, as `profile` writes them."""
    if node.get("class") == "CONSTANT":
        return str(node["literal"]["text"]) if node["literal"]["kind"] == "STRING" else None
    if node.get("function_name") == "||":
        parts = list(map(_constant, arguments_of(node)))
        return None if None in parts else "".join(map(str, parts))
    if node.get("function_name") == "chr" and len(arguments := arguments_of(node)) == 1:
        code = str(arguments[0].get("literal", {}).get("text"))
        return chr(int(code)) if code.isdecimal() and int(code) < 0xD800 else None
    return None


def _from_like(like: str, escape: str) -> str:
    tokens: list[str] = re.findall(f"{re.escape(escape)}.|." if escape else ".", like, re.DOTALL)
    parts = [".*?" if token == "%" else "." if token == "_" else escaped(token[-1]) for token in tokens]
    kept = [place for place, token in enumerate(tokens) if token != "%"]
    if not kept:
        return ""
    return "(?s)" + "".join(parts[kept[0] : kept[-1] + 1]) + "$" * (tokens[-1] != "%")
