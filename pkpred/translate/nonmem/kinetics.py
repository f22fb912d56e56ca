"""$SUBROUTINES and $MODEL: the compartments, and the flows that $PK and $DES give them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from pkpred import limits
from pkpred.model.parts import Structure
from pkpred.translate.lowering import state_names
from pkpred.translate.nonmem.stream import Stream
from pkpred.translate.structures import ADVANS, CLEARANCES, equations_of, from_rates
from pkpred.translate.terms import ONE, ZERO, Term, leaf, refusal

# The ADVANs with rate constants between any compartments, with saturable elimination, and with equations in $DES.
_LINEAR = (5, 7)
_SATURABLE = 10
_WRITTEN = (6, 8, 9, 13, 14, 15)
_ROUTINES = (
    r"(?:ADVAN\s*=\s*)?ADVAN\s*=?\s*(?P<advan>\d{1,2})\b|(?:TRANS\s*=\s*)?TRANS?\s*=?\s*(?P<trans>\d{1,2})\b"
    r"|(?:SS\s*=\s*)?SS\s*=?\s*\d+|(?:SS)?A?TOLC?\s*=?\s*\d+|(?:SUBR\w*\s*=\s*)?(?:DP|DOUBLE)\b"
    r"""|(?P<routine>[A-Z]+)\s*=\s*(?:"[^"]*"|'[^']*'|[^\s,]+)"""
)
_HARMLESS_ROUTINES = ("OTHER", "PRIOR", "TOL", "SPTWO")  # what the code calls of OTHER is refused there
_MODEL = (
    r"N(?:CO|CM)[A-Z]*\s*=?\s*(?P<count>\d{1,9})|NPA[A-Z]*\s*=?\s*\d+|(?:NEQ[A-Z]*|I_SS)\s*=?\s*0\b"
    r"|(?P<compartment>COM[A-Z]*\b[ \t]*=?\s*(?:\((?P<listed>[^()]*)\)|(?!COMP\b)(?P<name>[^\s,()]+))?)"
)
_ATTRIBUTES = ("DEFDOSE", "DEFOBSERVATION", "INITIALOFF", "NOOFF", "NODOSE", "EXCLUDE", "EQUILIBRIUM")


def amount(compartment: int) -> Term:
    """Return the term for the amount in a compartment, which NONMEM writes as A(1)."""
    return leaf("state", f"A({compartment})")


@dataclass(frozen=True)
class NonmemCompartments:
    """The compartments of a control stream, which count from 1, and the ADVAN and TRANS that join them.

    Attributes
    ----------
    dosed, observed : the default compartments of a dose and of a level.
    off : the compartments that begin switched off.
    labels : the number of each name that $MODEL gives, which the code may use in its place.
    """

    advan: int
    trans: int
    line: int
    names: tuple[str, ...]
    dosed: int = 1
    observed: int = 1
    off: tuple[int, ...] = ()
    labels: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, stream: Stream) -> "NonmemCompartments":
        """Read the compartments from $SUBROUTINES, and from $MODEL if the ADVAN needs it."""
        line = stream.first("SUBROUTINES").line
        options = [option for record in stream.all("SUBROUTINES") for option in record.options(_ROUTINES)]
        for routine in (
            match["routine"] for match in options if match["routine"] not in (None, *_HARMLESS_ROUTINES)
        ):
            raise refusal(line, f"a Fortran routine for {routine} is not supported")
        advan = next((int(match["advan"]) for match in options if match["advan"]), 0)
        trans = next((int(match["trans"]) for match in options if match["trans"]), 1)
        if stream.all("DES") and advan in (*ADVANS, *_LINEAR, _SATURABLE):
            raise refusal(stream.first("DES").line, f"ADVAN{advan} has its own equations, and takes no $DES")
        if advan in ADVANS:
            structure = Structure(*ADVANS[advan])
            return cls(advan, trans, line, structure.states, observed=1 + structure.absorption)
        if advan not in (*_LINEAR, _SATURABLE, *_WRITTEN) or trans != 1:
            raise refusal(
                line, f"ADVAN{advan} TRANS{trans} is not supported" if advan else "no ADVAN is named"
            )
        if advan == _SATURABLE:
            return cls(advan, trans, line, ("central",))
        return cls._listed(stream, advan)

    @classmethod
    def _listed(cls, stream: Stream, advan: int) -> "NonmemCompartments":
        """Read the compartments that $MODEL lists."""
        line = stream.first("MODEL").line
        options = [option for record in stream.all("MODEL") for option in record.options(_MODEL)]
        listed = [
            _compartment(match["listed"] or match["name"] or "", line)
            for match in options
            if match["compartment"]
        ]
        count = max([len(listed), *(int(match["count"]) for match in options if match["count"])])
        limits.check(count, limits.STATES, "states")
        if not count:
            raise refusal(line, "$MODEL has no compartment")
        listed += [("", set())] * (count - len(listed))

        def having(attribute: str) -> list[int]:
            return [n for n, (_, attributes) in enumerate(listed, 1) if attribute in attributes]

        labels = {name: n for n, (name, _) in reversed(list(enumerate(listed, 1))) if name}
        names = state_names([name.lower() or f"a{n}" for n, (name, _) in enumerate(listed, 1)])
        dosable = [n for n in (labels.get("DEPOT", 1), *range(1, count + 1)) if n not in having("NODOSE")]
        dosed = [*having("DEFDOSE"), *dosable, 1][0]
        observed = [*having("DEFOBSERVATION"), labels.get("CENTRAL", 1)][0]
        return cls(advan, 1, line, tuple(names), dosed, observed, tuple(having("INITIALOFF")), labels)

    @property
    def structure(self) -> Structure | None:
        """The built-in structure that the ADVAN stands for, or None."""
        return Structure(*ADVANS[self.advan]) if self.advan in ADVANS else None

    def scale(self, compartment: int, pk: Mapping[str, Term]) -> Term:
        """Return what a compartment's amount is divided by to give F: S1 or the like, or else 1."""
        is_central = self.names[compartment - 1] == "central"
        return pk.get(f"S{compartment}") or (pk.get("SC") if is_central else None) or ONE

    def _needed(self, pk: Mapping[str, Term]) -> Callable[[str], Term]:
        """Return a function that looks up a variable of $PK, and refuses if there is none."""

        def needed(name: str) -> Term:
            if name not in pk:
                raise refusal(
                    self.line, f"ADVAN{self.advan} TRANS{self.trans} needs {name}, which $PK does not give"
                )
            return pk[name]

        return needed

    def roles(self, structure: Structure, pk: Mapping[str, Term]) -> dict[str, Term]:
        """Return the parameters of a built-in structure, from the variables that the TRANS names."""
        needed = self._needed(pk)
        size = structure.compartments
        if self.trans == (2 if size == 1 else 4):
            values = [needed(name) for name in CLEARANCES[self.advan].split()]
        elif (size, self.trans) == (2, 3):
            values = [needed("CL"), needed("V"), needed("Q"), needed("VSS") - needed("V")]
        else:
            rate, exchanges = self._rates(size, needed)
            values = from_rates(self.scale(self.observed, pk), rate, exchanges)
        values += [needed("KA")] if structure.absorption else []
        return dict(zip(structure.parameters, values, strict=True))

    def _rates(self, size: int, needed: Callable[[str], Term]) -> tuple[Term, list[tuple[Term, Term]]]:
        """Return the rate of elimination, and the rates to and from each peripheral compartment."""
        central = self.observed
        peripheral = range(central + 1, central + size)
        if self.trans == 1:
            return needed("K"), [(needed(f"K{central}{n}"), needed(f"K{n}{central}")) for n in peripheral]
        if (size, self.trans) not in ((2, 5), (2, 6), (3, 6)):
            raise refusal(self.line, f"ADVAN{self.advan} has no TRANS{self.trans}")
        alpha, beta = needed("ALPHA"), needed("BETA")
        if self.trans == 5:
            back = (needed("AOB") * beta + alpha) / (needed("AOB") + 1)
        else:
            back = needed(f"K{peripheral[0]}{central}")
        if size == 2:
            rate = alpha * beta / back
            return rate, [(alpha + beta - back - rate, back)]
        gamma = needed("GAMMA")
        far_back = needed(f"K{peripheral[1]}{central}")
        rate = alpha * beta * gamma / (back * far_back)
        total = alpha + beta + gamma
        pairs = alpha * beta + alpha * gamma + beta * gamma
        far = (pairs + far_back * far_back - far_back * total - rate * back) / (back - far_back)
        return rate, [(total - rate - far - back - far_back, back), (far, far_back)]

    def derivatives(self, pk: Mapping[str, Term], des: Mapping[str, Term]) -> list[Term]:
        """Return the rate of change of each compartment."""
        amounts = [amount(n) for n in range(1, len(self.names) + 1)]
        if structure := self.structure:
            return equations_of(structure, self.roles(structure, pk), amounts)
        if self.advan == _SATURABLE:
            needed = self._needed(pk)
            return [ZERO - needed("VM") * amounts[0] / (needed("KM") + amounts[0])]
        if self.advan in _LINEAR:
            return self._linear(pk, amounts)
        if not any(name.startswith("DADT(") for name in des):
            raise refusal(self.line, f"ADVAN{self.advan} needs equations in $DES")
        return [des.get(f"DADT({n})", ZERO) for n in range(1, len(amounts) + 1)]

    def _linear(self, pk: Mapping[str, Term], amounts: list[Term]) -> list[Term]:
        """Return each compartment's rate of change under the rate constants of $PK, such as K12 and K2T0."""
        count = len(amounts)
        changes = [ZERO] * count
        for name, rate in pk.items():
            if not re.fullmatch(r"K\d{1,3}T?\d{1,3}", name):
                continue
            pairs = _readings(name, count)
            if len(pairs) > 1:
                raise refusal(
                    rate.line or self.line, f"{name} has two readings; write a T between its numbers"
                )
            for source, sink in pairs:
                flow = rate * amounts[source - 1]
                changes[source - 1] -= flow
                if 1 <= sink <= count:
                    changes[sink - 1] += flow
        return changes


def _readings(name: str, count: int) -> list[tuple[int, int]]:
    """Return each source and sink that a rate constant's name may mean. A sink of 0 or count + 1 is the outside."""
    digits = name[1:]
    splits = [digits.split("T")] if "T" in name else [[digits[:i], digits[i:]] for i in range(1, len(digits))]
    pairs = [(int(source), int(sink)) for source, sink in splits if sink == str(int(sink))]
    return [
        (source, sink)
        for source, sink in pairs
        if 1 <= source <= count and sink <= count + 1 and source != sink
    ]


def _compartment(text: str, line: int) -> tuple[str, set[str]]:
    """Return the name, which may be empty, and the attributes of a compartment. An attribute may be cut short."""
    name = ""
    attributes = set()
    for word in re.findall(r"""'[^']*'|"[^"]*"|[^\s,]+""", text):
        meant = [attribute for attribute in _ATTRIBUTES if len(word) >= 4 and attribute.startswith(word)]
        if meant == ["EQUILIBRIUM"] or (name and not meant):
            raise refusal(line, f"the attribute {word[:40]} of a compartment is not supported")
        attributes.update(meant)
        name = name if meant else word.strip("\"'")
    return name, attributes
