"""Parsers from the text of a flag to the value of a keyword. Invalid text raises ValueError."""

from typing import Any, Literal


def parse_numbers(text: str) -> float | list[float]:
    values = [float(part) for part in text.split(",")]
    return values if len(values) > 1 else values[0]


def parse_names(text: str) -> list[str]:
    """Split at commas outside parentheses, since poly(x, 2) is one name."""
    names: list[str] = []
    for part in text.split(","):
        if names and names[-1].count("(") > names[-1].count(")"):
            names[-1] += f",{part}"
        else:
            names.append(part)
    return [name.strip() for name in names]


def parse_value(text: str) -> bool | float | list[float] | str:
    """An integer, a float, a list of floats, true or false; otherwise the text itself."""
    if text.removeprefix("-").isdecimal():
        return int(text)
    if text in ("true", "false"):
        return text == "true"
    try:
        return parse_numbers(text)
    except ValueError:
        return text


def parse_column_numbers(text: str) -> float | list[float] | dict[str, float]:
    """Numbers by position, or NAME=NUMBER pairs."""
    if "=" not in text:
        return parse_numbers(text)
    pairs = (part.rpartition("=") for part in parse_names(text))
    return {name.strip(): float(value) for name, _, value in pairs}


def parse_labels(text: str) -> dict[str, str]:
    """NAME=TEXT pairs. A part without "=" continues the previous text, which held a comma."""
    pairs: list[list[str]] = []
    for part in parse_names(text):
        if "=" in part:
            pairs.append(part.rsplit("=", 1))
        elif pairs:
            pairs[-1][1] += f", {part}"
        else:
            raise ValueError(f"expected NAME=TEXT, not {text!r}")
    return {name.strip(): label.strip() for name, label in pairs}


def parse_group_labels(text: str) -> list[str] | dict[str, str]:
    """Labels by position, or NAME=LABEL pairs."""
    return parse_labels(text) if "=" in text else parse_names(text)


def parse_header(text: str) -> int | Literal[False]:
    return False if text.lower() in ("none", "false") else int(text)


def parse_named_lists(text: str) -> dict[str, list[str]]:
    """Parse "a=1,2,b=3" as {"a": ["1", "2"], "b": ["3"]}. Values before any name get the key ""."""
    lists: dict[str, list[str]] = {}
    current_name = ""
    for part in parse_names(text):
        name, _, value = part.rpartition("=")
        current_name = name.strip() or current_name
        lists.setdefault(current_name, []).append(value.strip() if name else part)
    return lists


def parse_named_numbers(text: str) -> dict[str, list[float]]:
    lists = parse_named_lists(text)
    if "" in lists:
        raise ValueError(f"expected NAME=VALUES, not {text!r}")
    return {name: [float(value) for value in values] for name, values in lists.items()}


def parse_missing_codes(text: str) -> list[str] | dict[str, list[str]]:
    lists = parse_named_lists(text)
    if "" in lists and len(lists) > 1:
        raise ValueError("give either CODES for all columns or COLUMN=CODES, not both")
    return lists.get("", lists)


def parse_selection_rule(text: str) -> dict[str, Any]:
    """The keywords of `Path.select`, from text such as "1se" or "lam=0.1,alpha=0.5"."""
    keywords: dict[str, Any] = {}
    for part in text.split(","):
        name, separator, value = part.partition("=")
        keyword = name.strip() if separator else "rule"
        if keyword in keywords:
            raise ValueError(f"expected one rule, such as 1se or size=3, not {text!r}")
        keywords[keyword] = parse_value(value.strip()) if separator else name.strip()
    return keywords
