"""Writes random models of rxode2, as plain code or as model functions, each with a subject's records."""

import random
import re
from dataclasses import dataclass

from .grammar import Expressions, Forms

FORMS = Forms(
    numbers=["0.8", "1.25", "2", ".6", "15e-1", "1.", "M_LN2", "M_SQRT2"],
    positive=[
        "({p} + {p}) / 2",
        "({p} * {p})^0.5",
        "3 / 4 * {p}",
        "({p}) ** -0.3",
        "1 / ({p})",
        "(3 + -({p})^0.1 * 0.5) / 2",
        "2^-1 * {p}",
        "2 / ({p}) / 2",
        "exp(-0.2 * {p})",
        "sqrt({p})",
        "log(1.5 + {p})",
        "log10(9 + {p}) * log2(2 + {p})",
        "(log1p({p}) + expm1(0.1))",
        "(0.5 + abs(1 - {p}))",
        "min({p}, {p}, 1.4)",
        "max({p}, {p})",
        "fmax2({p}, fmin2({p}, 1))",
        "pow({p}, 0.4)",
        "ifelse({c}, {p}, {p})",
        "(1 + 0.3 * ({c}))",
        "(0.5 + expit({p}))",
        "expit({p}, 0.5, 2)",
        "(0.5 + plogis({p}))",
        "(0.6 + plogis({p}, 1, 2, 0, 0))",
        "logit(2 + tanh({p}), 0, 3.5)",
        "(phi({p}) + pnorm({p}, 1, 2))",
        "probitInv({p}, 0.5, 1.5)",
        "(1.5 + sin({p}) * cos(pi / 3))",
        "(0.5 + erf({p}))",
        "log1pexp({p})",
        "gammafn(1 + tanh({p}))",
        "exp(lgamma(1 + tanh({p})))",
        "(1 + round(WT / 20) / 10)",
        "(floor(AGE / 7) + ceil(WT / 9) + trunc(-WT / 31)) / 12",
        "(1.2 + sign(WT - 71) / 4)",
        "(1 + 0.1 * (FLOW > 0) * log(FLOW))",
        "(1 + log(FLOW / 100) * 0.1 * DIAL)",
        "(1 + (FLOW > 0) * 20 / FLOW)",
        "(1 + FLOW^-0.5 * (FLOW != 0))",
    ],
    conditions=[
        "WT > 70",
        "WT <= 62",
        "AGE >= 45",
        "SEX == 1",
        "SEX != 1",
        "(!DIAL)",
        "!(SEX == 0)",
        "!is.na(WT)",
        "{p} < 1.0371",
        "{c} && {c}",
        "{c} | {c}",
        "{c} || {c} & {c}",
    ],
)
# Only a model function has R's way with arguments.
NAMED = ["expit({p}, high = 2, low = 0.5)", "expit(high = 3, x = {p})", "logit(x = 2 + tanh({p}), h = 3.5)"]
UNLIKE_R = ["SEX == AGE < 50"]  # only plain code can have it
# The parameters of linCmt(), with a usual value of each.
SOLVED = [
    "cl=4 v=40",
    "cl=4 vc=40",
    "cl=4 v2=40",
    "k=0.1 v=40",
    "kel=0.1 v1=40",
    "ke=0.1 vc=40",
    "alpha=0.1 v=40",
    "alpha=0.1 a=0.02",
    "cl=4 v=40 q=6 vp=70",
    "cl=4 v1=40 q=6 v2=70",
    "cl=4 v2=40 q=6 v3=70",
    "cl=4 vc=40 cld=6 vt=70",
    "cl=4 v=40 q=6 vd=70",
    "cl1=4 v1=40 cl2=6 v2=70",
    "cl=4 v=10 q=6 vss=400",
    "k10=0.1 v=40 k12=0.3 k21=0.2",
    "k20=0.1 v2=40 k23=0.3 k32=0.2",
    "a=0.02 b=0.004 alpha=3 beta=0.05",
    "v=40 b=0.004 alpha=3 beta=0.05",
    "v=40 aob=4 alpha=3 beta=0.05",
    "v=40 k21=0.4 alpha=9 beta=0.02",
    "cl=4 vc=40 q=6 vp=70 q2=1 vp2=200",
    "cl=4 v1=40 q2=6 v2=70 q3=1 v3=200",
    "cl=4 v2=40 q1=6 v3=70 q2=1 v4=200",
    "k=0.1 v=40 k12=0.3 k21=0.2 k13=0.05 k31=0.01",
    "a=0.02 b=0.004 c=0.001 alpha=9 beta=0.4 gamma=0.01",
]
ERRORS = [
    "add({a})",
    "prop({b})",
    "add({a}) + prop({b})",
    "prop({b}) + add({a}) + combined1()",
    "add({a}) + propT({b}) + combined2()",
    "add(sd = {a}) + dnorm()",
    "pow({b}, {power})",
    "add({a}) + pow({b}, {power}) + combined1()",
    "lnorm({b})",
    "add({a}) + dt({df})",
]
# Valid code that pkpred cannot express, as a factor of the output.
BEYOND = ["(1 + tafd() / 50)", "(1 + dosenum())", "(1 + lag(WT) / 99)", "atan(WT)", "gamma(3 + SEX)"]


@dataclass(frozen=True)
class Program:
    """A model's ``text``, a subject's ``rows`` by column, and the values of the random ``effects``.

    ``unnumbered`` asks the reference to leave out the number of the one endpoint.
    """

    text: str
    is_function: bool
    rows: dict
    effects: dict
    unnumbered: bool


def program_of(seed):
    """Return the program of a seed."""
    return _Author(random.Random(seed)).program()


class _Author:
    """Writes one program from the top down, and notes what its records must have."""

    def __init__(self, rng):
        self.rng = rng
        self.is_function = self.chance(0.6)
        forms = Forms(
            FORMS.numbers,
            FORMS.positive + NAMED * self.is_function,
            FORMS.conditions + UNLIKE_R * (not self.is_function),
        )
        self.expressions = Expressions(forms, rng, ["(WT / 70)", "(AGE / 50)"])
        self.head = []
        self.ini = []
        self.declarations = []
        self.code = []
        self.effects = {}
        self.columns = {}
        self.dosed = []  # the name and the number of each compartment that may take a dose
        self.modelled = {}  # the RATE that asks for a compartment's dur() or rate()
        self.traits = set()

    def chance(self, probability):
        return self.rng.random() < probability

    def assign(self, name, value):
        self.code.append(f"{name} {self.rng.choice(['<-', '='])} {value}")

    def estimate(self, name, value):
        """Define a constant, in one of the ways that each kind of program has, and return its name."""
        spellings = [
            "{0}",
            "c(0, {0})",
            "c(0, {0}, 1e4)",
            "fix({0})",
            "fixed(0, {0}, Inf)",
            "{0}; label('a (b)')",
        ]
        if self.is_function:
            self.ini.append(f"{name} <- " + self.rng.choice(spellings).format(value))
        else:
            self.assign(name, value)
        return name

    def effect(self):
        """Return a factor with a new random effect, where the program can have one."""
        if not self.is_function or len(self.effects) > 3 or self.chance(0.4):
            return ""
        name = f"eta.{'abcd'[len(self.effects)]}"
        self.effects[name] = round(self.rng.gauss(0, 0.2), 3)
        return f" * exp({name})"

    def parameter(self, name, value):
        """Give a parameter its value: from a column, as a number, or by code that may branch and assign it again."""
        style = self.rng.random()
        if style < 0.08:
            self.columns[name] = round(value * self.rng.uniform(0.8, 1.2), 4)
            if self.chance(0.5) and not self.is_function and not self.declarations:
                self.declarations.append(f"param({name})")
            else:
                self.assign(f"twice.{name}", f"2 * {name}")
            return
        if style < 0.25 and not (self.is_function and name.lower() in ("ke", "kel", "k10", "k20")):
            self.assign(name, value)
            if self.chance(0.04):
                self.columns[name] = value * 1.1
            return
        typical = self.estimate(f"tv.{name}", value)
        scale = f"({self.expressions.positive()})^0.5"
        sign = "~" if self.chance(0.1) and " = " not in scale else "<-"
        self.code.append(f"{name} {sign} {typical} * {scale}{self.effect()}")
        branches = [
            "if ({c}) @ <- @ * 1.2",
            "if ({c}) {\n  @ = @ * ({p})^0.2\n} else {\n  @ = @ / 1.1\n}",
            "if ({c}) {\n  @ <- 0.9 * @\n} else if ({c}) {\n  if ({c}) @ <- @ * 1.3\n}",
            "@ <- @ * ({p})^0.2  # again, with ~ and d/dt(x) in a comment",
        ]
        if self.chance(0.25):
            self.code.append(self.expressions.filled(self.rng.choice(branches), 2).replace("@", name))

    def preamble(self):
        """Write the code on covariates, whose variables any later expression may read."""
        if self.chance(0.15):
            self.assign("WT", 70)
            self.traits |= {"lacks WT"} if self.chance(0.3) else set()
        elif self.chance(0.1):
            self.traits.add("assigns WT")
            self.code.append(
                self.rng.choice(
                    ["if (WT > 80) WT <- 2 * 40", "WT <- min(WT, 85)"] * 2 + ["if (WT > 80) WT <- 80"]
                )
            )
        statements = [
            "@ <- {p}",
            "@ = 1.3",
            "@ <- 1\nif ({c}) @ <- 0.7",
            "if ({c}) {\n  @ <- 1.2\n} else {\n  @ <- {p}\n}",
            "if (SEX == 0) @ <- 1.1\nif (SEX == 1) @ <- 0.9",
            "flag.@ <- 1\nif (flag.@ == 1) @ <- {p}",
            '@ <- {p}\nif (SEX == 2) {\n  printf("%f", @)\n}',
            "@ <- {p}; old.@ <- @; @ <- (@ + old.@ * {p}) / 2",
        ]
        for name in self.rng.sample(
            ["size", "f.age", "BIO", "renal_1", "S2", "lambda"], self.rng.randrange(3)
        ):
            self.code.append(self.expressions.filled(self.rng.choice(statements), 2).replace("@", name))
            self.expressions.names.append(name)

    def solved(self):
        """Write the parameters of linCmt(), and return the concentration."""
        spell = self.rng.choice([str.lower, str.upper, str.title])
        pairs = [pair.split("=") for pair in self.rng.choice(SOLVED).split()]
        is_oral = self.chance(0.6)
        names = []
        for name, value in pairs + [["ka", 1.1]] * is_oral:
            names.append(spell(name))
            self.parameter(names[-1], float(value))
        self.dosed = [("depot", 1), ("central", 2)] if is_oral else [("central", 1)]
        self.traits.add("solved")
        return f"linCmt({', '.join(names) if self.chance(0.2) else ''})"

    def equations(self):
        """Write a model of equations, and return the concentration."""
        for name, value in (("cl", 4), ("v", 40)):
            self.parameter(name, value)
        central = self.rng.choice(["central", "centr", "A1", "a.c"])
        self.assign("conc", f"{central} / v")
        changes = {central: self.rng.choice(["-cl * conc", f"-cl / v * {central}"])}
        extras = {
            " - 9 * conc / (2 + conc)": "saturable",
            f" - 0.03 * exp(-0.1 * t) * {central}": "timed",
            f" - 0.05 * {central} / (1 + tad0())": "last dose",
            f" - 0.02 * {central} * expit(log(conc))": "saturable",
        }
        if self.chance(0.3):
            extra = self.rng.choice(list(extras))
            changes[central] += extra
            self.traits.add(extras[extra])
        if self.chance(0.4):
            self.parameter("q", 6)
            changes["peri"] = "q * (conc - peri / 70)"
            changes[central] += " - q * conc + q / 70 * peri"
        inlets = [central]
        if self.chance(0.6):
            self.parameter("ka", 1.1)
            changes["depot"] = "-ka * depot"
            changes[central] += " + ka * depot"
            inlets.append("depot")
            if self.chance(0.15):
                self.assign("mtt", f"0.5 * AGE / 50{self.effect()}")
                changes["depot"] += self.rng.choice([" + transit(3.5, mtt)", " + transit(6, mtt, 0.8)"])
                self.code += ["f(depot) <- 0"] * self.chance(0.2)
                self.traits |= {"transit", "last dose"}
                inlets = ["depot"]
        order = self.rng.sample(list(changes), len(changes))
        numbered = list(order)
        if self.chance(0.15):
            self.rng.shuffle(numbered)
            self.code += [f"cmt({state})" for state in numbered]
        for state in order:
            self.assign(self.rng.choice(["d/dt({})", "d/dt( {} )"]).format(state), changes[state])
        if self.chance(0.1):
            self.code.append(
                self.expressions.filled(f"if ({{c}}) d/dt({central}) <- d/dt({central}) - conc", 2)
            )
        if self.chance(0.15):
            self.assign(f"{central}(0)", self.rng.choice(["30", f"20 * {self.expressions.positive(1)}"]))
        self.dosed = [(state, numbered.index(state) + 1) for state in inlets]
        return "conc"

    def dosing(self):
        """Write the bioavailability, lag and duration of the compartments that take doses."""
        if "transit" in self.traits:
            self.code += ["f(depot) <- 0"] * ("f(depot) <- 0" not in self.code)
            return
        for state, _ in self.dosed:
            if self.chance(0.3):
                share = self.rng.choice(["0.7", "expit({p})", "0.9 * {p}"] * 3 + ["150 / (100 + dose())"])
                statement = f"{self.rng.choice('fF')}({state}) <- {share}"
                self.code.append(
                    self.expressions.filled(self.rng.choice(["", "", "if ({c}) "]) + statement, 2)
                )
                self.traits |= {"sized", "last dose"} if "dose" in share else {"sized"}
            if self.chance(0.05 if "last dose" in self.traits else 0.25):
                lag = self.rng.choice(["0.37", "0.41 * AGE / 50", "0.3 + 0.2 * SEX"]) + self.effect()
                self.assign(f"{self.rng.choice(['alag', 'lag'])}({state})", lag)
                self.traits.add("lagged")
            # With a lag, rxode2 may give a dose the modelled rate of another compartment.
            if self.chance(0.2) and not self.modelled:
                kind, value, code = self.rng.choice([("dur", "1.3", -2), ("rate", "70", -1)])
                self.assign(f"{kind}({state})", f"{value} * AGE / 50{self.effect()}")
                self.modelled[state] = code

    def output(self, concentration):
        """Write cp, which may read the time, the last dose or the rows."""
        self.assign("cp", concentration)
        style = self.rng.uniform(0.18 if "lagged" in self.traits else 0, 1)
        if style < 0.08:
            keeps = ["if (!is.na(amt)) td <- t", "if (amt > 0) {\n  td <- time\n}"]
            self.code += [self.rng.choice(keeps), "cp <- cp * (1 + 0.05 * (t - td))"]
            self.traits |= {"last dose", "reads amt"}
        elif style < 0.11:
            self.code.append(
                "if (is.na(amt)) {\n  since <- 2 + SEX\n} else {\n  since <- 0\n}\ncp <- cp + since"
            )
        elif style < 0.2:
            factor = self.rng.choice(
                ["(1 + tad() / 9)", "podo() / 100", "dose() / 100", "(1 + tlast / 20)", "(1 + (tad() < 3))"]
            )
            self.assign("cp", f"cp * {factor}")
            self.traits.add("last dose")
        elif style < 0.3:
            self.assign("cp", self.expressions.filled(self.rng.choice(["cp * {p}", "cp + TIME / 30"])))
        elif style < 0.32:
            self.assign("cp", f"cp * {self.rng.choice(BEYOND)}")

    def response(self):
        """Write a state that the concentration drives."""
        changes = ["0.3 * (cp - eff)", "2 - 0.2 * eff * (1 + cp / (1 + cp))"]
        self.assign("d/dt(eff)", self.rng.choice(changes))
        # Beside linCmt() and two endpoints, rxode2 writes a computed initial value into the central compartment too.
        self.assign("eff(0)", "10" if "solved" in self.traits or self.chance(0.5) else "5 * AGE / 50")
        self.assign("effect", "eff + 1")
        self.traits.add("response")

    def endpoint(self, name, label=""):
        """Write an error model, and perhaps assign its variable again below it."""
        error = self.rng.choice(ERRORS)
        sizes = {"a": 0.3, "b": 0.15, "power": 0.8, "df": 5}
        names = {key: self.estimate(f"{key}.{name}", sizes[key]) for key in re.findall(r"{(\w+)}", error)}
        if "a" in names and self.chance(0.15):
            self.assign(f"sd.{name}", f"{names['a']} * {self.expressions.positive(1)}")
            names["a"] = f"sd.{name}"
        self.code.append(f"{name} ~ {error.format(**names)}{label}")
        if self.chance(0.15):
            self.assign(name, f"{name} * 1000")

    def variances(self):
        """Write omega, in blocks of one or two effects, the last of which may be between occasions."""
        names = list(self.effects)
        if len(names) > 1 and self.chance(0.15):
            self.ini.append(f"{names.pop()} ~ 0.02 | OCC")
            self.columns["OCC"] = 1
        while names:
            blocks = ["{} ~ 0.09", "{} ~ fix(0.2^2)", "{} ~ sd(0.3)"]
            pairs = [
                "{} + {} ~ c(0.09, 0.01, 0.04)",
                "{} + {} ~ sd(cor(0.3, -0.4, 0.2))",
                "{} ~ 0.1\n{} ~ c(0.02, 0.2)",
            ][: 2 + (len(names) == 2)]
            pairs += ["{} + {} ~ cor(0.09, 0.5, 0.04)", "{} + {} ~ fix(0.1,\n  0.01, 0.3)"]
            block = self.rng.choice(blocks + pairs * (len(names) > 1))
            self.ini.append(block.format(*(names.pop(0) for _ in range(block.count("{}")))))

    def interpolation(self):
        """Say how covariates go from row to row."""
        used = [
            x for x in ("WT", "AGE", "SEX", "FLOW", "DIAL") if re.search(rf"\b{x}\b", "\n".join(self.code))
        ]
        rule = self.rng.choice(["nocb"] * 6 + ["locf", "linear"])
        self.traits.add(rule)
        if self.is_function and self.chance(0.3):
            self.head.append(f'covsInterpolation <- "{rule}"')
        elif used:
            named = used[:1] if self.chance(0.2) else used + [x for x in self.columns if x != "OCC"]
            self.declarations.append(f"{rule}({', '.join(named)})")

    def program(self):
        self.preamble()
        concentration = self.solved() if self.chance(0.45) else self.equations()
        self.dosing()
        self.output(concentration)
        unnumbered = "solved" in self.traits and bool(self.modelled or self.traits & {"sized", "lagged"})
        endpoints = ["cp"]
        if self.is_function and not unnumbered and "last dose" not in self.traits and self.chance(0.25):
            self.response()
            endpoints = self.rng.sample(["cp", "effect"], 2)
        if self.chance(0.15) and not self.declarations:
            self.interpolation()
        self.code[:0] = self.declarations  # rxode2 garbles one that follows another statement
        if not self.is_function:
            return Program("\n".join(self.code), False, self.rows(1), {}, False)
        for name in endpoints:
            self.endpoint(name, f" | of{name}" if self.chance(0.1) else "")
        self.variances()
        parts = [*self.head, "ini({", *self.ini, "})", "model({", *self.code, "})"]
        text = "\n".join(["function() {", *parts, "}"])
        return Program(text, True, self.rows(len(endpoints)), self.effects, unnumbered)

    def doses(self):
        """Return the rows of three doses, of the kinds for which rxode2 has one answer in this model."""
        rows = []
        is_plain = "last dose" in self.traits  # after a bolus, rxode2 does not count an infusion as a dose
        for time in (0, 12, 24):
            state, number = self.rng.choice(self.dosed)
            row = {"time": time, "evid": 1, "amt": self.rng.choice([50, 100, 200]), "cmt": number}
            if not is_plain and state in self.modelled and self.chance(0.7):
                row["rate"] = self.modelled[state]
            elif not is_plain and self.chance(0.3):
                row |= self.rng.choice([{"rate": 80}, {"dur": 1.5}])
            if "transit" not in self.traits and self.chance(0.2):
                row |= {"ii": 4, "addl": self.rng.choice([1, 2])}
            elif not time and not self.traits & {"last dose", "timed", "saturable"} and self.chance(0.15):
                # Beside linCmt(), rxode2 stops before the equations have reached their steady state.
                row |= {} if self.traits >= {"solved", "response"} else {"ii": 12, "ss": 1}
            elif time == 24 and self.chance(0.1) and not self.modelled:  # or rxode2 stops an infusion twice
                row["evid"] = 4
            rows.append(row)
        return rows

    def rows(self, endpoints):
        """Return a subject's doses and levels, by column."""
        times = [round(self.rng.uniform(start, start + 5.9), 2) + 0.003 for start in range(0, 42, 6)]
        levels = [{"time": time, "level": 1, "dvid": self.rng.randint(1, endpoints)} for time in times]
        has_other_rows = "reads amt" not in self.traits  # to rxode2, a row with EVID 2 has an amt
        others = [{"time": 17.999, "evid": 2}] * (self.chance(0.15) and has_other_rows)
        others += [{"time": 23.999, "evid": 3}] * (self.chance(0.07) and "last dose" not in self.traits)
        rows = sorted(self.doses() + levels + others, key=lambda row: row["time"])
        start = self.rng.choice([0, 0, 0, 8]) * has_other_rows
        rows = [row | {"time": row["time"] + start} for row in rows]
        usual = {
            "id": 1,
            "time": 0,
            "evid": 0,
            "amt": 0,
            "level": 0,
            "rate": 0,
            "dur": 0,
            "ii": 0,
            "addl": 0,
            "ss": 0,
        }
        usual |= {"cmt": None} | ({"dvid": None} if endpoints > 1 else {})
        flow = self.rng.choice([0, 0, 150])
        usual |= {
            "AGE": self.rng.randint(25, 80),
            "SEX": self.rng.randint(0, 1),
            "FLOW": flow,
            "DIAL": int(flow > 0),
        }
        columns = {
            name: [row.get(name, value) for row in rows] for name, value in (usual | self.columns).items()
        }
        return columns if "lacks WT" in self.traits else columns | {"WT": self.weights(columns)}

    def must_be_steady(self, columns):
        """Return whether a change in a covariate would make rxode2's answer an accident of its steps."""
        is_infused = any(columns["rate"] + columns["dur"])
        accidents = [
            {
                "solved",
                "infused",
            },  # the end of an infusion or of a lag ends a step too, with another row's value
            {"solved", "lagged"},
            {"solved", "response"},  # the equations see another concentration than linCmt() reports
            {"sized", "lagged"},  # F is worked out again as a dose enters, and as an infusion ends
            {"sized", "infused", "nocb"},
            {"lagged", "nocb"},  # a lagged dose takes its row along with it
            {"steady state"},  # on the way there, it reads the rows that follow
            {"assigns WT"},  # while it solves, it may have no value for a covariate that the code assigns
        ]
        traits = (
            self.traits
            | ({"infused"} if is_infused else set())
            | ({"steady state"} if any(columns["ss"]) else set())
        )
        return any(accident <= traits for accident in accidents)

    def weights(self, columns):
        """Return each row's weight, which may change or be empty."""
        weights = [self.rng.randint(50, 95)]
        if self.must_be_steady(columns) or self.chance(0.3):
            return weights * len(columns["time"])
        is_lagged = "lagged" in self.traits
        for time in columns["time"][1:]:
            is_waiting = is_lagged and (time - columns["time"][0]) % 4 < 1.5  # doses are multiples of 4 apart
            choices = [weights[-1] if is_waiting else self.rng.randint(50, 95)]
            weights.append(self.rng.choice(choices + [None] * (not is_lagged)))
        return weights
