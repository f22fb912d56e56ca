"""Looks headers and cells up in dialects.toml."""

import re
import tomllib
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from pkpred.arguments import listed
from pkpred.tables.cells import word
from pkpred.units import convert, is_like, is_unit

DATE_COLUMNS = {"DATE": None, "DAT1": "dmy", "DAT2": "ymd", "DAT3": "ydm"}
_WITH_UNIT = re.compile(r"(.+?) ?[(\[]([^()\[\]]*)[)\]]")


class Match(NamedTuple):
    """A meaning that a header may have. A lower rank is surer; ``unit`` is one that ended the header."""

    name: str
    rank: int
    unit: str = ""


@cache
def dialects() -> dict[str, Any]:
    """Return the contents of dialects.toml, with the pattern for the headers of levels put in its place."""
    table = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    levels = f"({table['drugs']})?{table['level_words']}+|{table['level_words']}+({table['drugs']})"
    names = table["columns"]["DV"]["names"]
    names[names.index("LEVEL_WORDS")] = rf"(?=.*(level|lvl|conc|trough|peak|random|result))({levels})"
    return table


@lru_cache(maxsize=2048)
def is_role(name: str) -> bool:
    """Say whether this upper-case name is a role: a column with a fixed meaning, such as AMT or DV."""
    return name in dialects()["columns"] or name in DATE_COLUMNS


def entry(role: str) -> dict[str, Any]:
    """Return what dialects.toml says of a role, or an empty dict for a name that is no role."""
    return dialects()["columns"].get(role, {})


@lru_cache(maxsize=2048)
def stays(role: str) -> bool:
    """Say whether a column with this role can be a covariate as well."""
    return entry(role).get("stays", False)


@lru_cache(maxsize=1024)
def split_name(header: str) -> tuple[str, str]:
    """Split a header such as "Dv (ug/L)" into its upper-case name and what stands in its brackets."""
    text = " ".join(header.split())
    if text.upper() == "DATE=DROP":  # only a NONMEM user writes this, and there it means month first
        return "DATE", "m/d/y"
    match = _WITH_UNIT.fullmatch(text) if len(text) < 200 else None
    name = text.upper()
    bracket = ""
    if match and not match[2].replace(",", "").isdecimal():  # ETA(1) and ETA(2) are different columns
        name = match[1].upper()
        bracket = match[2].strip()
        whole = f"{bracket.upper()} {name}"  # as in Creatinine (serum) and Weight (actual)
        if (
            bracket
            and not is_unit(bracket)
            and (meaning("DVID", bracket) or roles(whole) or covariate(whole))
        ):
            name = whole
            bracket = ""
    sides = [side.strip() for side in name.split("=")]  # NONMEM's CONC=DV
    if len(sides) == 2 and (sides[0] in DATE_COLUMNS or not {"DROP", "SKIP"} & {*sides}):
        name = next(filter(is_role, sides), sides[0])
    return name, bracket


@lru_cache(maxsize=2048)
def letters(text: str) -> str:
    """Return the first 80 letters and digits of a header, in lower case, with "#" spelt "no"."""
    return re.sub(r"[\W_]", "", text.lower().replace("#", "no"))[:80]


@cache
def _patterns(section: str) -> dict[str, list[re.Pattern[str]]]:
    """Return the patterns for each meaning of a section of dialects.toml: its own name, then its other names."""
    return {
        meaning: list(map(re.compile, [meaning.lower(), *listed(entry.get("names", []))]))
        for meaning, entry in dialects()[section].items()
    }


def endings(name: str) -> list[tuple[str, str]]:
    """Return each way to read a header such as dose_mg_per_kg as a name and then a unit, the shortest unit first."""
    words = [word for word in re.findall(r"[^ _.,]+", name.lower()) if word != "per"]
    readings = ((letters("".join(words[:-count])), "/".join(words[-count:])) for count in (1, 2, 3))
    return [(text, unit) for text, unit in readings if text and is_unit(unit)]


@lru_cache(maxsize=2048)
def _matches(section: str, name: str) -> tuple[Match, ...]:
    """Return the meanings, in a section of dialects.toml, that a header may have with or without a unit at its end."""
    readings = [(letters(name), ""), *endings(name)]
    matches = []
    for meaning, patterns in _patterns(section).items():
        for text, unit in readings:
            if not unit or _fits(unit, dialects()[section][meaning]):
                ranked = enumerate(patterns, len(patterns) + 1 if unit else 1)
                matches += [Match(meaning, rank, unit) for rank, pattern in ranked if pattern.fullmatch(text)]
    return tuple(matches)


def unit_in(name: str, key: str) -> str:
    """Return the unit that a header names, if it suits the meaning or the covariate that the user has given it."""
    usual = covariate(key)
    description = dialects()["covariates"][usual.name] if usual else entry(key)
    text = letters(name)
    units = [unit for _, unit in endings(f"x {name}") if len(unit) > 1]
    units += [text[start:] for start in range(len(text) - 3) if is_unit(text[start:])][:1]  # as in InfMins
    if usual:
        return next((unit for unit in reversed(units) if _fits(unit, description)), "")
    # An amount or a rate may be per kg.
    fitting = [
        candidate
        for candidate in units
        if can_be_in(key, candidate) or can_be_in(key, candidate.rpartition("/")[0] or candidate)
    ]
    return max(fitting, key=lambda unit: unit.count("/"), default="") if "like" in description else ""


def _fits(unit: str, entry: dict[str, Any]) -> bool:
    """Say whether a unit is of a kind that this entry of dialects.toml can be in."""
    return any(is_like(unit, like) for like in (entry.get("like", ""), *entry.get("per", [])[2:]))


def can_be_in(role: str, unit: str) -> bool:
    """Say whether a column with this meaning can be in this unit, as it can in one that is not known."""
    like = entry(role).get("like")
    if not like or not is_unit(unit):
        return True
    return any(is_like(unit, like.replace("mg", amount)) for amount in ("mg", "mol", "IU"))


@lru_cache(maxsize=2048)
def roles(name: str) -> tuple[Match, ...]:
    """Return the roles that a column of this upper-case name may have."""
    return (Match(name, 0),) if is_role(name) else _matches("columns", name)


def has_role(name: str, role: str) -> bool:
    """Say whether a column of this upper-case name may have this role."""
    return any(match.name == role for match in roles(name))


@lru_cache(maxsize=2048)
def covariate(name: str) -> Match | None:
    """Return the usual covariate, such as WT, that this name stands for, or None."""
    return None if is_role(name) else next(iter(_matches("covariates", name)), None)


def usual_unit(name: str) -> str:
    """Return the unit that a usual covariate most often has, or "" for any other name."""
    usual = covariate(name.upper())
    return dialects()["covariates"][usual.name].get("like", "") if usual else ""


def covariate_in(name: str) -> str | None:
    """Return the name of the usual covariate that some word of this name stands for, or None."""
    for part in re.findall(r"[^\W_]+", name):
        if usual := covariate(part):
            return usual.name
    return None


def are_one_covariate(first: str, second: str) -> bool:
    """Say whether two upper-case names are the same, or stand for the same usual covariate."""
    one, other = covariate(first), covariate(second)
    return first == second or (one is not None and other is not None and one.name == other.name)


def is_known(header: str) -> bool:
    """Say whether a header names a role or a usual covariate in any dialect."""
    name = split_name(header)[0]
    return bool(roles(name) or covariate(name))


@lru_cache(maxsize=2048)
def is_accounted_for(name: str) -> bool:
    """Say whether a column of this name is known to hold something other than levels, outputs or durations."""
    return is_known(name) or bool(re.fullmatch(dialects()["other"]["names"], letters(name)))


@lru_cache(maxsize=2048)
def is_suspect(name: str, role: str) -> bool:
    """Say whether a header that no dialect knows holds a word that suggests this role."""
    return bool(re.search(entry(role)["suspect"], name.lower().replace("_", " ")))


@lru_cache(maxsize=2048)
def is_common(name: str, role: str) -> bool:
    """Say whether a header with this meaning is one that covariates have too."""
    return bool(re.fullmatch(entry(role)["common"], letters(name)))


@lru_cache(maxsize=1024)
def drug_in(text: str) -> str | None:
    """Return the well-known drug that a word of this text names, or None. All spellings of a drug give one result."""
    for part in re.findall(r"[a-z]+", text.lower()):
        for pattern in dialects()["drugs"].split("|"):
            if re.fullmatch(pattern, part):
                return re.sub(r"\W", "", pattern)
    return None


@cache
def _words(role: str) -> dict[str, str]:
    """Return the meaning of each word that a cell of a column with this role may hold."""
    words = entry(role).get("words", {})
    return {spelling: meaning for meaning, spellings in words.items() for spelling in spellings}


def meaning(role: str, cell: Any) -> str | None:
    """Return what a cell means in a column with this role: "" if it is empty, None if it is not a known word."""
    text = word(cell)
    meant = text and _words(role).get(text)
    if meant is None and role == "ROUTE":
        first, *rest = re.split(r"[ ,;:(/)-]+", text)
        routes = _words(role)
        telling = [part for part in (first, *rest) if part in routes and part not in entry(role)["vague"]]
        return routes[first] if {routes[part] for part in telling} == {routes.get(first)} else None
    return meant


def status_in(remark: Any) -> str | None:
    """Return "held" or "void" if some words of a remark say so, and otherwise what the whole of it means."""
    text = " ".join(re.findall(r"[^\W_]+", word(remark).replace("n't", " not")))
    words = entry("STATUS")["words"]
    giving = "|".join(map(re.escape, [*words["given"], "give", "take", "receive", "administer"]))
    if re.search(rf"\b(not|never|unable|no doses?) (\w+ )?({giving})", text):
        return "held"
    for status in ("void", "held"):
        for mention in re.finditer(rf"(\b(no|not|never) (\w+ )?)?\b({'|'.join(words[status])})\b", text):
            if not mention[1]:
                return status
    return meaning("STATUS", remark)


def says_intravenous(cell: Any) -> bool:
    """Say whether some word of a cell, such as a product's name, names the intravenous route."""
    parts = set(re.split(r"[ ,;:()/-]+", word(cell))) - set(entry("ROUTE")["vague"])
    return "intravenous" in (meaning("ROUTE", cell), *(_words("ROUTE").get(part) for part in parts))


def hours_between_doses(cell: Any) -> float:
    """Return the hours between doses for a frequency such as q8h or BID, and NaN for any other cell."""
    every = re.fullmatch(r"(?:q|every )? ?(\d+) ?(?:h|hrs?|hours?|hourly)", word(cell))
    return float(every[1] if every else meaning("FREQUENCY", cell) or "nan")


def convert_as(name: str, values: Any, from_unit: str, to_unit: str) -> Any:
    """Convert the values of a column, from moles to mass too if its name says what substance it is."""
    usual = covariate(name)
    description = dialects()["covariates"][usual.name] if usual else {}
    mass_unit, moles_per_mass, molar_unit = description.get("per", ("", 1, ""))
    if is_like(from_unit, molar_unit) and is_like(to_unit, mass_unit):
        return convert(convert(values, from_unit, molar_unit) / moles_per_mass, mass_unit, to_unit)
    if is_like(from_unit, mass_unit) and is_like(to_unit, molar_unit):
        return convert(convert(values, from_unit, mass_unit) * moles_per_mass, molar_unit, to_unit)
    return convert(values, from_unit, to_unit)
