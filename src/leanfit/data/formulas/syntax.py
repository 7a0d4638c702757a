"""A precedence-climbing parser for R expressions, and for the Python spellings formulaic allows."""

import ast
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from leanfit.errors import InputError

MAX_QUOTED_LENGTH = 120
TOKEN = re.compile(
    r"""(?P<quoted>`[^`]*`)|(?P<string>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
    r"|(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?L?(?![\w.]))|(?P<name>(?:\w+::)?[\w.]+)"
    r"|%[\w/*]*%|\*\*|//|[<>=!]=|&&|\|\||\S"
)
LITERALS: dict[str, float | None] = {
    "TRUE": True, "True": True, "FALSE": False, "False": False, "None": None, "NULL": None,
    "NA": math.nan, "Inf": math.inf, "np.inf": math.inf, "np.pi": math.pi,
}  # fmt: skip
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")

_ALIASES = {"**": "^", "&&": "&", "and": "&", "||": "|", "or": "|", "not": "!", "~": "!"}
_BINARY_PRECEDENCE = {
    "|": 1, "&": 2, **dict.fromkeys(COMPARISONS, 4), "+": 5, "-": 5, "*": 6, "/": 6, "%": 6,
    "//": 6, "%%": 7, "%/%": 7, "%in%": 7, ":": 8, "^": 10,
}  # fmt: skip
_UNARY_PRECEDENCE = {"!": 3, "+": 9, "-": 9}
_CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}"}
# These two differ from the unqualified functions.
_NAMESPACE = re.compile(r"^(np\.(?!round$)|stats::(?!offset$)|splines::|base::)")


@dataclass(frozen=True)
class Name:
    name: str


@dataclass(frozen=True)
class Literal:
    value: float | str | None


@dataclass(frozen=True)
class Call:
    """A function call, an operator or a bracket. A chain of `+` is one call."""

    function: str
    arguments: tuple[Node, ...]
    keywords: tuple[tuple[str, Node], ...] = ()
    text: str = field(default="", compare=False, repr=False)  # of a named call or a bracket

    @property
    def children(self) -> tuple[Node, ...]:
        return (*self.arguments, *(value for _, value in self.keywords))


type Node = Name | Literal | Call


def walk_tree(root: Node) -> Iterator[Node]:
    """Every node, in preorder."""
    stack = [root]
    while stack:
        yield (node := stack.pop())
        if isinstance(node, Call):
            stack += reversed(node.children)


def shorten_text(text: str) -> str:
    """`text` for an error message, with the middle of a long one elided."""
    half = MAX_QUOTED_LENGTH // 2
    return text if len(text) <= MAX_QUOTED_LENGTH else f"{text[:half]} ... {text[-half:]}"


def parse_expression(text: str) -> Node:
    parser = _Parser(text)
    tree = parser.parse_binary(0)
    parser.expect_token("")
    return tree


class _Parser:
    def __init__(self, text: str) -> None:
        self.text, self.index = text, 0
        self.matches = list(TOKEN.finditer(text))
        self.tokens = [_ALIASES.get(match[0], match[0]) for match in self.matches] + ["", ""]

    def make_error(self) -> InputError:
        token = self.tokens[self.index]
        found = repr(shorten_text(token)) if token else "end"
        return InputError(
            f"Cannot read {shorten_text(self.text)!r} in the formula: invalid syntax, unexpected "
            f"{found}. Put a name with spaces or symbols between backticks."
        )

    def accept_token(self, token: str) -> bool:
        found = self.tokens[self.index] == token
        if found:
            self.index += 1
        return found

    def expect_token(self, token: str) -> None:
        if not self.accept_token(token):
            raise self.make_error()

    def parse_binary(self, min_precedence: int) -> Node:
        left = self.parse_operand()
        while _BINARY_PRECEDENCE.get(operator := self.tokens[self.index], -1) >= min_precedence:
            self.index += 1
            precedence = _BINARY_PRECEDENCE[operator]
            operands = [left, self.parse_binary(precedence if operator == "^" else precedence + 1)]
            while operator == "+" and self.accept_token("+"):
                operands.append(self.parse_binary(precedence + 1))
            if operator in COMPARISONS and self.tokens[self.index] in COMPARISONS:
                raise self.make_error()
            left = Call(operator, tuple(operands))
        return left

    def parse_operand(self) -> Node:
        token = self.tokens[self.index]
        if token in _UNARY_PRECEDENCE:
            self.index += 1
            return Call(token, (self.parse_binary(_UNARY_PRECEDENCE[token]),))
        if not token:
            raise self.make_error()
        match = self.matches[self.index]
        if token in _CLOSING_BRACKETS:
            call = self.parse_call(token, match.start())
            is_list = token == "[" or len(call.arguments) != 1 or self.tokens[self.index - 2] == ","
            return Call("c", call.arguments, call.keywords, call.text) if is_list else call
        if match.lastgroup is None:
            raise self.make_error()
        if match.lastgroup == "string":
            return Literal(self.parse_string())
        self.index += 1
        if match.lastgroup == "number":
            return Literal(float(token.removesuffix("L")))
        if self.tokens[self.index] != "(":
            return Literal(LITERALS[token]) if token in LITERALS else Name(token.strip("`"))
        if token == "Q" and self.tokens[self.index + 1].startswith(("'", '"')):
            name = self.tokens[self.index + 1][1:-1]
            self.index += 2
            self.expect_token(")")
            return Name(name)
        return self.parse_call(_NAMESPACE.sub("", token.strip("`")), match.start())

    def parse_string(self) -> str:
        token = self.tokens[self.index]
        try:
            value = str(ast.literal_eval(token)) if "\\" in token else token[1:-1]
        except SyntaxError:
            raise self.make_error() from None
        self.index += 1
        return value

    def parse_call(self, function: str, start: int) -> Call:
        """The arguments from the current opening bracket to its closing one."""
        closing = _CLOSING_BRACKETS[self.tokens[self.index]]
        self.index += 1
        arguments: list[Node] = []
        keywords: dict[str, Node] = {}
        while not self.accept_token(closing):
            if self.tokens[self.index + 1] == "=":
                keyword = self.tokens[self.index].strip("`").lower().replace(".", "_")
                if keyword in keywords:
                    raise self.make_error()
                self.index += 2
                keywords[keyword] = self.parse_binary(0)
            else:
                arguments.append(self.parse_binary(0))
            if self.tokens[self.index] != closing:
                self.expect_token(",")
        text = self.text[start : self.matches[self.index - 1].end()]
        return Call(function, tuple(arguments), tuple(keywords.items()), text)
