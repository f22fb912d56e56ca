"""The translation of a NONMEM control stream to a model."""

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from pathlib import Path

import numpy as np

from pkpred.errors import ModelError, PkpredError
from pkpred.model import Model
from pkpred.model.effects import covariance_factor
from pkpred.translate.lowering import UNSTATED_UNITS, Draft, Normal, lower
from pkpred.translate.nonmem.code import EXITS, ONCE, NonmemCode
from pkpred.translate.nonmem.data import EVENT_ITEMS, Data, read_data, time_unit
from pkpred.translate.nonmem.doses import (
    ROW_DOSE,
    DoseParameters,
    check_dose_time,
    dose_parameters,
    with_coming_dose,
)
from pkpred.translate.nonmem.estimates import FinalEstimates, find_estimates
from pkpred.translate.nonmem.kinetics import NonmemCompartments, amount
from pkpred.translate.nonmem.outputs import PREDICTION, ErrorBlock, NonmemOutput
from pkpred.translate.nonmem.parameters import entry, read_parameters
from pkpred.translate.nonmem.stream import Stream
from pkpred.translate.occasions import Copies, with_occasions
from pkpred.translate.residuals import Measured
from pkpred.translate.rows import (
    DOSE_TIME,
    between_rows,
    carried,
    kept_compartment,
    without_rows,
)
from pkpred.translate.source import about
from pkpred.translate.terms import (
    ONE,
    TIME,
    ZERO,
    Term,
    apply,
    fixed_value,
    leaf,
    number,
    refusal,
    refused,
    substitute,
)
from pkpred.translate.variables import LastDose

MIXNUM = "MIXNUM"


@dataclass(frozen=True, eq=False)
class Translation:
    """The model, with what its run's records and results need.

    Attributes
    ----------
    results : the file of the final estimates, or None if the model has the initial ones.
    protocol, read_in : the CALLFL of $PK; the columns that each block of code reads.
    copies : for each value of the column of occasions, NONMEM's ETA for each effect between occasions.
    predictions : the variables that equal Y without its residuals.
    dosed : the compartment whose doses alone the code keeps as the last dose, if there is one.
    """

    model: Model
    draft: Draft
    results: Path | None
    compartments: NonmemCompartments
    outputs: Mapping[str, NonmemOutput]
    protocol: int
    read_in: Mapping[str, set[str]]
    copies: Copies
    predictions: tuple[str, ...]
    doses: DoseParameters
    dosed: int | None


def read_control_stream(path: Path, estimates: FinalEstimates | None = None) -> Model:
    """Return the model, with these estimates or any that lie beside it. The data, if found, show what is measured."""
    with about(path):
        stream = Stream.read(path)
        try:
            data = read_data(stream, None)
        except PkpredError:
            data = None
        return translate(stream, data, estimates).model


def translate(stream: Stream, data: Data | None, results: Path | FinalEstimates | None) -> Translation:
    """Translate a control stream with these estimates, or with those of this file, or with any beside it."""
    return _StreamTranslator(stream, data, results).translation()


def _check_methods(stream: Stream) -> None:
    """Refuse the options of $ESTIMATION and $SIMULATION that change what the code means."""
    for record in stream.all("ESTIMATION"):
        if record.has("LIKE?[A-Z]*|-2LL|-2LOG[A-Z]*"):
            raise refusal(record.line, "Y is a likelihood of your own, which is not supported")
    for record in stream.all("SIMULATION"):
        if stream.simulates and record.has("NONP[A-Z]*"):
            raise refusal(record.line, "effects that are drawn from a NONPARAMETRIC source are not supported")


def _resolved(variables: Mapping[str, Term], earlier: Mapping[Term, Term]) -> dict[str, Term]:
    """Return a block's variables, with what is known of ``earlier`` rows in those that only some rows assign."""
    return {
        name: substitute(term, earlier) if term.reads("unset") else term for name, term in variables.items()
    }


class _StreamTranslator:
    """The translator of one control stream. It follows the code when it is made, and `translation` does the rest."""

    def __init__(self, stream: Stream, data: Data | None, results: Path | FinalEstimates | None) -> None:
        self.stream = stream
        self.data = data
        _check_methods(stream)
        self.compartments = NonmemCompartments.of(stream)
        self.initial = read_parameters(stream)
        estimates = results if isinstance(results, tuple) else find_estimates(stream, self.initial, results)
        self.results, self.values = estimates
        self.code = NonmemCode(stream, self.initial, self.values, self.compartments.labels)
        self.mix = self.code.follow("MIX")
        self.code.variables = {}
        pk = self.code.follow("PK")
        des = self.code.follow("DES")
        error = self.code.follow("ERROR")
        random = {name for name, term in error.items() if self._is_random(name, term)}
        self.carried_values = carried(pk, {name: term for name, term in error.items() if name not in random})
        earlier = self.carried_values | {leaf("unset", name): ZERO for name in random}
        self.pk = _resolved(pk, earlier)
        self.des = _resolved(des, earlier)
        self.error = _resolved(error, earlier)
        self.notes: list[str] = []
        self.support: dict[str, object] = {}
        self.doses = dose_parameters(self.code, self.pk, self.compartments.names)

    def _is_random(self, name: str, term: Term) -> bool:
        """Return whether NM-TRAN sets the variable to 0 where no branch assigns it. Any other keeps its value."""
        if name.startswith("COM(") or (self.stream.simulates and name in self.code.by_step):
            return False
        return bool(term.reads("effect", "error", "state")) or PREDICTION in term.leaves

    def translation(self) -> Translation:
        """Return the model, with what its run's records and results need."""
        if "Y" not in self.error:
            raise refusal(self.stream.first("ERROR").line, "$ERROR does not give Y")
        self._check_population()
        flag = self.error.get("F_FLAG", ZERO)
        block = ErrorBlock(
            self.error["Y"],
            substitute(flag, {leaf("unset", "F_FLAG"): ZERO}),
            self.code.lines["Y"],
            self.compartments,
            lambda compartment: self.compartments.scale(compartment, self.pk),
            self._sigma,
            linearised=bool(self.stream.all("ESTIMATION")),
        )
        outputs = block.outputs(self.data, "CMT" in self.code.items.names)
        self._check_independent(outputs)
        draft = without_rows(self._draft(outputs, self._variables(block, outputs)), EVENT_ITEMS)
        for state in draft.reads("state"):
            if state not in draft.states:
                raise refusal(
                    state.line, f"{state.name} is not one of the compartments; the output is not supported"
                )
        draft, copies = with_occasions(draft, self._families(draft), self._column_values)
        predictions = tuple(name for name, term in self.error.items() if block.is_prediction(term, outputs))
        draft = dataclasses.replace(draft, covariates=self._covariates())
        dosed = kept_compartment(self.carried_values, draft) if draft.reads_last_dose else None
        model = lower(draft, self._tables(draft), partial(self._last_dose, draft))
        return Translation(
            model,
            draft,
            self.results,
            self.compartments,
            outputs,
            self.code.protocols["PK"],
            self.code.read_in,
            copies,
            predictions,
            self.doses,
            dosed,
        )

    def _variables(self, block: ErrorBlock, outputs: Mapping[str, NonmemOutput]) -> dict[str, Term]:
        """Return the variables as they are on the levels. One that differs among kinds of level is refused."""
        observed = [output for output in outputs.values() if output.observed] or outputs.values()
        assigned = {name: term for name, term in self.error.items() if name != EXITS}
        kinds = [codes for output in observed for codes in output.codes]
        variables, *others = (block.all_on_levels(assigned, codes) for codes in kinds)
        cause = f"it differs among the kinds of level; the outputs are {', '.join(outputs)}"
        for name, term in variables.items():
            if any(other[name] != term for other in others):
                variables[name] = refused(self.code.lines[name], cause)
        return variables

    def _last_dose(self, draft: Draft) -> LastDose:
        """Return what makes pkpred's last dose the one that the code keeps, or refuse if nothing can."""
        dosed = kept_compartment(self.carried_values, draft)
        if not draft.reads_last_dose:
            check_dose_time(self.code, self.doses, list(self.carried_values.values()))
            if self.data and (self.data.columns["ADDL"] > 0).any():
                cause = "the code that keeps the last dose misses the data's repeats by ADDL"
                raise refusal(self.stream.first("PK").line, f"{cause}; tad and dose count those too")
        return LastDose((self.compartments.names[dosed - 1],) if dosed else ())

    def _covariates(self) -> dict[str, dict[str, object]]:
        """Return the further keys of the covariates that need some."""
        read_once = self.code.read_in["PK"] if self.code.protocols["PK"] == ONCE else ()
        constant = {"constant": True, "description": "$PK is called once for each subject"}
        return {**dict.fromkeys(read_once, constant), ROW_DOSE.name: {"default": 0}}

    def _check_population(self) -> None:
        """Refuse code that NM-TRAN takes to be for a single subject, whose ETAs are residuals."""
        effects = self.error["Y"].reads("effect")
        has_others = self.stream.all("SIGMA") or any(term.reads("effect") for term in self.pk.values())
        if effects and not has_others:
            cause = f"with no $SIGMA and no ETA in $PK, {effects[0].name} is a residual; write it as an EPS"
            raise refusal(effects[0].line, cause)

    def _sigma(self, one: Term, other: Term) -> Term:
        """Return the covariance of two residuals, as a named constant unless it is 0 or 1."""
        name = entry("SIGMA", int(one.number), int(other.number))
        value = self.values.get(name, 0.0)
        if one == other and value < 0:
            raise refusal(one.line, f"the variance of {one.name} is negative")
        return number(value) if value in (0, 1) else leaf("constant", name, value)

    def _check_independent(self, outputs: Mapping[str, NonmemOutput]) -> None:
        """Refuse data in which L2 makes the levels of one group share their residuals."""
        if "L2" not in self.code.items.names:
            return
        cause = "L2 makes the residuals of several levels correlated, which is not supported"
        if self.data:
            groups = np.cumsum(self.data.is_first | (np.diff(self.data.columns["L2"], prepend=0) != 0))
            if np.bincount(groups[self.data.is_level], minlength=1).max() <= 1:
                return
        observed = [output for output in outputs.values() if output.observed]
        for first, second in product(observed, repeat=2):
            if first is second and len(observed) > 1:
                continue
            if any(self._sigma(*errors) != ZERO for errors in product(first.errors, second.errors)):
                raise refusal(self.stream.first("INPUT").line, cause)

    def _draft(self, outputs: Mapping[str, NonmemOutput], variables: Mapping[str, Term]) -> Draft:
        """Return the model in terms: its kinetics, doses, outputs, variables and random effects."""
        draft = self._kinetic_draft({name: output.measured for name, output in outputs.items()})
        draft = dataclasses.replace(draft, roles=self._with_exits({**draft.roles, **self.doses.roles}))
        check_dose_time(self.code, self.doses, draft.roots)
        draft = dataclasses.replace(draft, finals=self.code.reassigned(self.error), variables=variables)
        draft = self._with_mixture(self._with_model_times(draft))
        reported = [term for term in variables.values() if not term.reads("refused", "error")]
        random = self._effects([*draft.roots, *reported])
        try:
            covariance_factor(random.omega, "OMEGA")
        except ModelError:  # the fault may lie with effects that no result needs
            random = self._effects(draft.roots)
        return dataclasses.replace(draft, random=random)

    def _kinetic_draft(self, measured: Mapping[str, Measured]) -> Draft:
        """Return a draft with the states and outputs, and a built-in structure if one fits or else equations."""
        compartments = self.compartments
        names = compartments.names
        numbers = list(range(1, len(names) + 1))
        if "CMT" not in self.code.items.names:  # nothing numbers the states, so the dosed one can be first
            numbers.sort(key=lambda n: n != compartments.dosed)
        for name, line in self.code.lines.items():
            match = re.fullmatch(r"(?:DADT|A_0)\((\d+)\)", name)
            if match and int(match[1]) > len(names):
                raise refusal(line, f"{name} is not of one of the {len(names)} compartments")
        at_start = {leaf("special", "A_0FLG"): ONE}
        initial = {names[n - 1]: substitute(self.pk.get(f"A_0({n})", ZERO), at_start) for n in numbers}
        structure = compartments.structure if set(initial.values()) == {ZERO} else None
        states = {amount(n): names[n - 1] for n in numbers}
        if structure:
            roles = {
                name: self._kinetic(term) for name, term in compartments.roles(structure, self.pk).items()
            }
            return Draft(states, structure, roles, {}, {}, measured)
        changes = compartments.derivatives(self.pk, self.des)
        derivatives = {names[n - 1]: self._kinetic(changes[n - 1]) for n in numbers}
        for n in compartments.off:
            if substitute(changes[n - 1], {amount(n): ZERO}) != ZERO:
                cause = f"{names[n - 1]} is filled while INITIALOFF, which is not supported"
                raise refusal(compartments.line, cause)
        return Draft(states, None, {}, initial, derivatives, measured)

    def _with_exits(self, roles: dict[str, Term]) -> dict[str, Term]:
        """Return the roles with a bioavailability of -1 wherever the code would EXIT.

        NONMEM rules such values out, as pkpred does those that are impossible.
        """
        exits = self.error[EXITS]
        if exits.reads("state") or PREDICTION in exits.leaves:
            raise refusal(self.code.lines[EXITS], "an EXIT that depends on a prediction is not supported")
        if exits == ZERO:
            return roles
        share = f"F_{self.compartments.names[self.compartments.dosed - 1]}"
        self.notes.append(f"Where the code would EXIT, {share} is -1, which rules those values out.")
        return roles | {share: apply("if", exits, -1, roles.get(share, ONE))}

    def _effects(self, terms: list[Term]) -> Normal:
        """Return the ETAs up to the last one that these terms read."""
        last = max((int(effect.name[3:]) for term in terms for effect in term.reads("effect")), default=0)
        etas = range(1, last + 1)
        omega = np.array([[self.values.get(entry("OMEGA", i, j), 0.0) for j in etas] for i in etas])
        return Normal(tuple(leaf("effect", f"ETA{i}") for i in etas), omega.reshape(last, last))

    def _kinetic(self, term: Term) -> Term:
        """Return a rate or a parameter of the kinetics as NONMEM has it between the rows of the data."""
        rate = between_rows(term)
        return with_coming_dose(rate) if self.data else rate

    def _with_model_times(self, draft: Draft) -> Draft:
        """Return the draft with each MPAST replaced by the test of whether its MTIME has passed."""
        passed = {}
        for past in draft.reads("special"):
            if "MPAST" not in past.name:
                continue
            time = self.pk.get(past.name.replace("MPAST", "MTIME"))
            if time is None or leaf("column", "TIME") in time.leaves or DOSE_TIME in time.leaves:
                raise refusal(past.line, f"{past.name} needs an MTIME that does not move with the rows")
            passed[past] = apply("or", apply(">", TIME, time), apply("<=", time, 0))
        return draft.substitute(passed)

    def _with_mixture(self, draft: Draft) -> Draft:
        """Return the draft with MIXNUM as a discrete effect, and keep its table [support] with the shares of $MIX."""
        subpopulation = leaf("special", MIXNUM)
        if subpopulation not in draft.reads("special"):
            return draft
        line = self.stream.first("MIX").line
        count = fixed_value(self.mix.get("NSPOP", ZERO))
        if count not in range(1, 21):
            raise refusal(line, "$MIX needs NSPOP, a number from 1 to 20")
        shares = [fixed_value(self.mix.get(f"P({n})", ZERO)) for n in range(1, int(count or 0) + 1)]
        if None in shares or not abs(sum(share or 0 for share in shares) - 1) < 1e-3:
            raise refusal(line, "the shares P of $MIX must add up to 1, and cannot depend on covariates")
        if MIXNUM in self.code.items.names:
            raise refusal(line, f"{MIXNUM} is also an item of the data")
        self.support = {"names": [MIXNUM], "points": list(range(1, len(shares) + 1)), "weights": shares}
        return draft.substitute({subpopulation: leaf("builtin", MIXNUM)})

    def _families(self, draft: Draft) -> list[list[list[Term]]]:
        """Return the blocks of effects that may be those of occasions. A $PK that is called once sees no occasions."""
        if self.code.protocols["PK"] == ONCE:
            return []
        families = [
            [[leaf("effect", f"ETA{i}") for i in block] for block in same]
            for same in self.initial.blocks["OMEGA"]
        ]
        return [same for same in families if len(same) > 1 and set(same[0]) <= set(draft.random.effects)]

    @cached_property
    def _column_values(self) -> dict[str, list[float]]:
        """The distinct values of each column of the data, if there are data."""
        columns = self.data.columns if self.data else {}
        return {name: np.unique(values[np.isfinite(values)]).tolist() for name, values in columns.items()}

    def _tables(self, draft: Draft) -> dict[str, object]:
        """Return the further tables of the model's file, such as its description, units and conventions."""
        stream = self.stream
        origin = f"the final estimates of {self.results.name}" if self.results else "INITIAL estimates only"
        notes = [f"From NONMEM's {stream.path.name}, with {origin}.", *self.notes]
        if any(output.log_base for output in draft.outputs.values()):
            notes.append("NONMEM's levels are logs; give them on the natural scale here.")
        if shared := stream.shared_effects:
            notes.append(f"Each subject is taken to be of a new group, with its own {', '.join(shared)}.")
        if draft.reads_last_dose:
            notes.append("The last dose is the last one given, even if it has no row of its own.")
        tables: dict[str, object] = {"name": stream.path.stem, "description": " ".join(notes)}
        tables["units"] = UNSTATED_UNITS | {"time": time_unit(stream, self.data)}
        if not self.results:
            tables["estimates"] = "initial"
        default = self.compartments.names[self.compartments.dosed - 1]
        if default != next(iter(draft.states.values())):
            tables["doses_into"] = list(dict.fromkeys([default, *draft.states.values()]))
        if self.data and draft.structure:
            dosed = self.data.columns["CMT"][np.isin(self.data.columns["EVID"], (1, 4))]
            if (dosed > self.compartments.observed).any():
                tables["solver"] = {"method": "ode"}
        return {**tables, "support": self.support, "covariate_carry": "backward", "conventions": "nonmem"}
