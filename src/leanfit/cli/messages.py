"""Rewriting the library's `name=value` spellings as the command's flags."""

import ast
import re
import shlex
from dataclasses import dataclass, field

from leanfit.cli.flags import FLAGS, get_spellings

_TOKEN = re.compile(
    r"""`(?P<keyword>\w+)=(?P<value>[^`]*)`
    | `(?P<call>infer)\(\)`
    | ^(?P<subject>[a-z_]+)(?=\ (?:must|names|needs|cannot)\ )  # as in "n_lam must be ..."
    | (?<!\w)(?:'[^']*'|"[^"]*")(?!\w)  # quoted user text, matched so that it is skipped
    """,
    re.VERBOSE,
)
_SELECT_KEYWORDS = ("size", "components", "index", "validation")
_FLAG_BY_KEYWORD = {"k": "cv", "rule": "select", "method": "infer_method"}


@dataclass
class MessageTranslator:
    user_texts: set[str] = field(default_factory=set)  # arguments, and column names in backticks
    flag_names: set[str] = field(default_factory=set)  # of the running subcommand

    def translate(self, message: str) -> str:
        """Spell each option in `message` as its flag, leaving the user's own text unchanged."""
        return _TOKEN.sub(self._translate_token, message)

    def _translate_token(self, match: re.Match[str]) -> str:
        token, keyword = match[0], match["keyword"] or match["subject"] or match["call"]
        quoted_token = f"`{token}`" if match["subject"] else token
        if keyword is None or any(quoted_token in text for text in self.user_texts):
            return token
        if keyword == "method" and "interval_method" in self.flag_names:
            keyword = "interval_method"
        if keyword in self.flag_names or (keyword in FLAGS and keyword not in _FLAG_BY_KEYWORD):
            return _format_flag(keyword, match["value"])
        if keyword in _FLAG_BY_KEYWORD:
            return _format_flag(_FLAG_BY_KEYWORD[keyword], match["value"])
        if keyword in _SELECT_KEYWORDS and match["keyword"]:
            return f"--select {token.strip('`')}"
        return token


def _format_flag(name: str, value_text: str | None) -> str:
    spelling = get_spellings(name)[-1]
    if not value_text:
        return spelling
    try:
        value = ast.literal_eval(value_text)
    except ValueError, SyntaxError, TypeError:
        return f"{spelling} {value_text}"
    if isinstance(value, bool) and name != "stratify":
        return spelling if value else spelling.replace("--", "--no-", 1)
    return f"{spelling} {shlex.quote(_format_value(value))}"


def _format_value(value: object) -> str:
    if isinstance(value, dict):
        return ",".join(f"{name}={_format_value(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return ",".join(map(_format_value, value))
    if isinstance(value, bool):
        return str(value).lower()
    return "..." if value is ... else str(value)
