"""Users' text as literal text in LaTeX, Markdown and spreadsheets."""

import re
import unicodedata

_LATEX_COMMANDS = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r'\texttt{"}',
    "†": r"\dag{}",
    "²": r"\textsuperscript{2}",
    "−": "$-$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "∞": r"$\infty$",
}
# The Greek letters that pdfLaTeX has commands for. Unicode spells lambda without its b.
_LATEX_COMMANDS |= {
    letter: f"$\\{name.title() if letter.isupper() else name}$"
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
    for name in [unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")]
}
_LATEX_TABLE = str.maketrans(_LATEX_COMMANDS)
_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$^@#]")
_MARKDOWN_LIST_MARKER = re.compile(r"^(\s*\d*)([-+.)])(?=\s)")
_SPREADSHEET_FORMULA = re.compile(r"\s*[=@+-]")


def escape_latex(text: str) -> str:
    escaped = re.sub("-(?=-)", "-{}", text.translate(_LATEX_TABLE))  # "--" is a ligature
    # At the start of a row, these would be read as arguments of the preceding \\ or rule.
    return f"{{}}{escaped}" if escaped.lstrip().startswith(("[", "*")) else escaped


def format_latex_number(text: str, marks: str) -> str:
    """In math mode, for true minus signs."""
    text = re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", text).replace("∞", r"\infty")
    superscript = marks.replace("†", r"\dagger")
    return f"${{{text}}}^{{{superscript}}}$" if marks else f"${text}$"


def escape_markdown(text: str) -> str:
    escaped = _MARKDOWN_SPECIAL.sub(r"\\\g<0>", text).replace(r"\<", "&lt;")
    return _MARKDOWN_LIST_MARKER.sub(r"\1\\\2", escaped)


def escape_spreadsheet(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate."""
    return f"'{text}" if _SPREADSHEET_FORMULA.match(text) else text
