"""The lines of abbreviated code, rewritten in the form that the parser shares with C."""

import re

from pkpred import limits
from pkpred.translate.syntax import FORTRAN, Syntax, parse
from pkpred.translate.terms import refusal

_RELATIONS = {"EQ": "==", "NE": "!=", "LT": "<", "LE": "<=", "GT": ">", "GE": ">=", "EQN": "==", "NEN": "!="}
_RELATIONS |= {"AND": "&&", "OR": "||", "NOT": "!", "TRUE": "1", "FALSE": "0"}
_DECLARATION = re.compile(
    r"(FIRST|MAIN|LAST|COMMON|INTEGER|REAL|DOUBLE|USE|WRITE|PRINT|OPEN|CLOSE|REWIND)\b(?!\s*=)"
)
# The value of CALLFL that a phrase such as (OBSERVATIONS ONLY) stands for.
_PROTOCOLS = {r"NON-?EVENT|ADDITIONAL|LAGGED": -2, "ONCE|IND": 1, "NEW|OBS": 0, "EVERY": -1}


def parse_code(text: str, first_line: int) -> Syntax:
    """Return the statements of a block of code, which is in upper case."""
    statements = []
    continued = ""
    for line, part in enumerate(map(str.strip, text.split("\n")), first_line):
        continued += part.removesuffix("&")
        limits.check(len(continued), 4 * limits.EXPRESSION_CHARACTERS, f"line {line}: characters")
        if part.endswith("&"):
            statements.append("")
        else:
            statements.append(_statement(continued, line))
            continued = ""
    _check_blocks(statements, first_line)
    return parse("\n".join(statements) + continued, FORTRAN, first_line)


def _statement(text: str, line: int) -> str:
    """Return one line of abbreviated code in C's syntax. A line that has no bearing on the model becomes empty."""
    if text.startswith('"'):
        return _verbatim(text[1:].strip(), line)
    if re.fullmatch(r"\([A-Z./ -]*\)", text):
        return next(
            (f"CALLFL = {flag};" for words, flag in _PROTOCOLS.items() if re.search(words, text)), text
        )
    text = re.sub(r"\.\s*([A-Z]+)\s*\.", lambda match: f" {_RELATIONS.get(match[1], match[0])} ", text)
    text = re.sub(r"(?<![\w.])(\d+\.?\d*|\.\d+)D([-+]?\d)", r"\1E\2", text).replace("/=", "!=")
    if not text or _DECLARATION.match(text) or re.match(r"INCLUDE\b.*NONMEM_RESERVED", text):
        return ""
    if match := re.fullmatch(r"(ELSE)?\s*IF\s*(\(.*\))\s*THEN", text):
        return f"}} else if {match[2]} {{" if match[1] else f"if {match[2]} {{"
    if re.fullmatch(r"ELSE|END\s*(IF|DO)", text):
        return "} else {" if text == "ELSE" else "}"
    if re.match(r"DO\s*WHILE\b", text):
        return "if (DO_WHILE()) {"
    text = re.sub(r"\b(WRITE\s*\(|PRINT\b).*", "{}", text)
    text = re.sub(r"\bCALL\s+RANDOM\b.*", "R = RANDOM()", text)
    text = re.sub(r"\bCALL\s+(\w+).*", r"CALL(\1)", text)
    text = re.sub(r"\bEXIT\b(?!\s*=).*", "EXIT()", text)
    return re.sub(r"^IF\b", "if", text) + ";"


def _check_blocks(statements: list[str], first_line: int) -> None:
    """Refuse an IF or a DO WHILE that is never closed, and an ELSE or END that closes nothing."""
    opened: list[tuple[int, str]] = []
    for line, statement in enumerate(statements, first_line):
        if statement.startswith("}"):
            if not opened:
                raise refusal(line, "this ELSE or END has no IF ... THEN above it")
            if statement == "}":
                opened.pop()
        elif statement.endswith("{"):
            opened.append((line, "DO WHILE has no ENDDO" if "DO_WHILE()" in statement else "IF has no ENDIF"))
    if opened:
        raise refusal(opened[-1][0], f"this {opened[-1][1]}")


def _verbatim(text: str, line: int) -> str:
    """Return the statement for a line of verbatim Fortran, which may only declare, print or set a variable.

    A variable that it sets can no longer be used.
    """
    if not text or text.startswith("!") or _DECLARATION.match(text):
        return ""
    assignment = re.match(r"(\w+)\s*=", text)
    if not assignment or assignment[1] in (
        "IF",
        "THETA",
        "ETA",
        "EPS",
        "A",
        "A_0",
        "DADT",
        "GG",
        "HH",
        "EVTREC",
    ):
        raise refusal(line, "this verbatim code is not supported")
    return f"{assignment[1]} = VERBATIM();"
