"""Writes random mrgsolve programs, as users write them, each with records of two subjects."""

import random
import re
from collections import defaultdict

import pandas as pd

from .grammar import Expressions, Forms

FORMS = Forms(
    numbers=["1", "2", "3", "7", "0.5", "1.5", "2.", ".8", "3e-1", "1E0", "M_LN2", "010"],
    positive=[
        "({p} + {p})", "{p} * {p}", "({p} / {p} + 1)", "(1 + {p} / {p} * {p})", "({p} - -{p})", "(+{p})",
        "pow({p}, 3/4)", "pow({p}, 0.75)", "std::pow({p}, -1)", "sqrt({p})", "exp(-{p} / 9)", "log(2 + {p})",
        "log10(2 + {p})", "log2(2 + {p})", "log1p({p})", "tanh({p})", "erf({p})", "(2 + sin({p}))",
        "(fabs(2 - {p}) / 2 + 1)", "(abs(2 - {p}) / 2 + 1)", "(std::abs(1 - 4) / 2)", "(std::max(1, 3) / 2)",
        "(fmax({p}, 3) / 2)", "fmin({p}, {p})", "std::min(1. * {p}, 2.5)", "(floor({p} * 1.37) / 2 + 1)",
        "ceil({p} * 1.37)", "(round({p} * 1.37) + 1)", "(fmod({p}, 0.77) + 1)",
        "((int) ({p} * 1.37) % 3 + 1)", "(int({p} * 1.37) / 2 + 1)", "((double) 3 / 2)",
        "(static_cast<double>({p}) / 4)", "(-7 / 2 + 5)", "(-7 % 4 + 4)", "({c} ? {p} : {p})",
        "(({c} ? 3 : 5) / 2)", "(({c} ? 3 : 5.) / 2)", "(1 + ({c}))", "((({c}) + 2) / 2)",
        "((bool) {p} + true)", "({c} ? 1 : {c} ? 2 : 3)",
    ],
    conditions=[
        "{p} > 1.23 * {p}", "{p} <= 1.23", "SEX == 1", "SEX != 1", "!SEX", "WT >= 70", "FORM < 2 == SEX",
        "{c} && {c}", "{c} || {c} && {c}", "!({c})", "({c}) and not ({c})", "{c} or {c}",
    ],
)  # fmt: skip
# In these, $X is the name of the positive value that the code works out, and $Y another new name.
# A line that begins with a block's name and a colon sends what follows to that block, and not to $MAIN.
USUAL = [
    *["double $X = {p};"] * 6,
    "double $X = {p};\n$X = $X * {p};\n$X /= {p};\n$X += {p};",
    "double $X = {p};\nif ({c}) $X = {p};",
    "double $X = 1;\nif ({c}) {\n  $X = {p};\n} else if ({c}) {\n  if ({c}) $X *= 2;\n} else $X = {p};",
    "double $X = 1;\nif ({c}) if ({c}) $X = 2; else $X = 3;",
    "double $X = 1;\ndouble $Y = 1;\nif ({c}) $Y = 2, $X = 3;",
    "int $X = 1 + {p} * 1.37;\n$X *= 1.5;\n$X++;",
    "int $Y = 3 + {p} * 1.37;\ndouble $X = $Y / 2;",
    "bool $Y = {p} * SEX;\ndouble $X = ($Y + 2) / 2;",
    "double $X = {p}; /* $X = 2;\n  $X = 3; */ // $X = 4;\n## $X = 5;",
    "double $X = {p};\nif ({c}) {\n  local_double $X = 2;\n  $X *= 2;\n}",
    "local_int $Y = 1 + {p} * 1.37, $Y2 = 2;\ndouble $X = 1 + $Y / $Y2;",
    "double $X = {p};\nTABLE: { local_double $X = 2; }",
    "double $Y = {p};\ndouble $X = (WT/70)**0.75 * 2**-$Y + 2**0.5**2;",
    "double $Y = {p};\ndouble $X = 2 - 2**(1/2) * exp(-(WT/70) * $Y**2);",
    "GLOBAL: #define $Y 1 + 2\ndouble $X = {p} * $Y;",
    "GLOBAL: #define $Y (WT / 70)\nGLOBAL: #define $Y2 $Y * 3/2\ndouble $X = $Y2;",
    "GLOBAL: const int $Y = 7, $Y2 = 2;\ndouble $X = $Y / $Y2;",
    "GLOBAL: double $X;\nGLOBAL: static double $Y = 3 / 2;\n$X = $Y * {p};",
    "GLOBAL: typedef int $Y;\n$Y $Y2 = 2.7 + {p};\ndouble $X = $Y2 / 2;",
    "GLOBAL: namespace $Y { int n = 3; double x = 0; }\n$Y::x = $Y::n / 2 + {p};\ndouble $X = $Y::x;",
    "GLOBAL: double $Y(double x) { return 2 * x; }\ndouble $X = {p};",
    "GLOBAL: using namespace std;\ndouble $X = max(3, 5) / 2 * min(WT / 70, 1.);",
    "PREAMBLE: double $X = WT / 50 + TVCL;",
    "PREAMBLE: int $Y = CRCL / 7;\ndouble $X = $Y / 4 * CRCL / 90;",
    "FIXED: $Y = 3\ndouble $X = $Y / 2;",
    "FIXED: AGE = 40\ndouble $X = AGE / 50;",
    "double $X = 1 + ETA(9);",
    "double $X = {p};\ndouble $Y = asin(0.3) + ID;",
    "ENV: size <- 3\nCMTN: CENT\ndouble $X = 3 / N_CENT;",
    "GLOBAL: #include <cmath>\n#define $Y 3\ndouble $X = 7 / $Y;",
    "double $X = {p};\nTABLE: $X = 2 * $X;",
    "self.tad();\ndouble $X = {p};",
    "double $Y = self.mtime(4.25);\ndouble $X = {p};",
    "PARAM: $Y = 1\nif ($Y == 1) double $X = {p};",
    "GLOBAL: double $X;\nif (SEX == 1) $X = 2;\nif (SEX == 0) $X = 3;",
]
# These keep a value from the first row, and so need covariates that stay as they are.
FROM_FIRST_ROW = [
    "if (NEWIND <= 1) {\n  double $X = {p} * WT / 70;\n}",
    "if (NEWIND < 2) double $Y = WT;\ndouble $X = CRCL / $Y;",
    "GLOBAL: double $X = 1;\nif (self.newind != 2) $X = {p};",
]
# These reach the rates alone, through the row that mrgsolve advances to.
FROM_NEXT_ROW = [
    "double $X = 1 + TIME / 9;",
    "double $X = 1;\nif (TIME > 5.25) $X = 4;",
    "double $Y = self.mtime(5.25);\ndouble $X = 1;\nif (TIME > 5.25) $X = 4;",
    "double $Y = self.mtime(5.25);\ndouble $X = TIME >= $Y ? 4 : 1;",
    "self.mtime(2.25 + SEX);\nself.mtime(8.75);\ndouble $X = 1 + self.time / 9;",
    "if (NEWIND <= 1) double $Y = self.mtime(TVCL + 0.27);\ndouble $X = TIME <= $Y ? 1 : 4;",
    "if (SEX == 1) self.mtime(5.25);\ndouble $X = TIME > 5.25 ? 4 : 1;",
    "double $Y = self.tad();\ndouble $X = 2 + $Y;",
    "if (NEWIND <= 1) double $Y = 0;\nif (EVID == 1 || EVID == 4) $Y = TIME;\ndouble $X = 1 + TIME - $Y;",
    "if (NEWIND <= 1) double $Y = 50;\nif (EVID == 1) $Y = AMT;\ndouble $X = $Y / 50;",
    "double $X = 1 + $Y;\ndouble $Y = TVCL / 2;",
    "if (self.evid == 1) double $Y = self.amt;\ndouble $X = 1;\nTABLE: capture $Y2 = $Y;",
]
# pkpred may refuse these, and mrgsolve rejects some.
HAZARDS = [
    "GLOBAL: double $X = 1;\n$X = $X * 1.1;",
    "GLOBAL: double $X = 1;\nif (WT > 70) $X = 2;",
    "GLOBAL: double $Y = 1;\nGLOBAL: double $Y2(double x) { $Y = x; return x; }\n"
    "double $Y3 = $Y2(3);\ndouble $X = $Y;",
    "GLOBAL: double phi(double x) { return 2 * x; }\ndouble $X = phi(1);",
    "GLOBAL: #define $Y(x) (2 * x)\ndouble $X = $Y(2);",
    "double $X = 3 + -(1 + SEX) * 0.9**2;",
    "double $X = 1 + 2**2 * (3/4);",
    "double $X = 1 + $Y;\ndouble $Y = WT / 70;",
    "double $X = 1 + CENT / 99;",
    "double $X = 1 + EVID;",
    "double $X = 1;\nfor (int i = 0; i < 2; i++) $X *= 2;",
    "double $X = 1;\nif (NEWIND <= 1) self.mevent(5.25, 3);",
    "double $Y = self.mtime(TIME < 3 ? 5.25 : 7.25);\ndouble $X = 1 + TIME;",
    "double $X = 2;\nif (EVID == 0) $X = 2 + self.tad();",
    "double $X = 1;\nCENT_0 = $Y;\ndouble $Y = 10;",
    "double $X = 1;\nF_CENT *= 0.9;",
    "double $X = 1;\nif (NEWIND <= 1) double $Y = 0;\nif (AMT > 0) $Y = TIME;\n$X += TIME - $Y;",
    "double $X = 1;\nSET: param = list(TVCL = 2)",
    "double $X = 1;\nSET: nocb = FALSE",
    "double $X = 1;\nF_CENTRAL = 0.5;",
    "double $X = 1;\ndouble $X = 2;",
    "double $X = 2 ^ 0.5;",
]
SETTINGS = ["end = 48, delta = 0.5", "// nocb = FALSE", "rtol = 1e-6 // nocb = FALSE", "ss_rtol = 1e-7"]
# The names of the flows and volumes, by the number of compartments and whether there is a depot.
CLOSED_FORMS = {
    (1, False): (1, "CL V"),
    (1, True): (2, "CL V KA"),
    (2, False): (3, "CL V1 Q V2"),
    (2, True): (4, "CL V2 Q V3 KA"),
    (3, False): (11, "CL V1 Q2 V2 Q3 V3"),
    (3, True): (12, "CL V2 Q3 V3 Q4 V4 KA"),
}
ERRORS = [
    "$F * (1 + EPS(1)) + EPS(2)",
    "$F + $F * EPS(1)",
    "$F * exp(EPS(1))",
    "$F + EPS(2)",
    "$F + ($F * 0.3 + 0.2) * EPS(1)",
    "$F + sqrt(0.1 + pow(0.2 * $F, 2)) * EPS(2)",
    "$F * (1 + (SEX == 1 ? EPS(1) : EPS(2)))",
    "$F + pow($F + 1, 0.6) * EPS(1)",
]
SPELLINGS = {"MAIN": ["PK"], "ODE": ["DES"], "TABLE": ["ERROR"], "PARAM": ["PAR"], "CAPTURE": ["CAPT"]}


class ProgramWriter:
    """The program of one seed: its ``text``, its ``records``, and the name of the ``output`` that is measured."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.blocks = defaultdict(list)  # the lines of each block of code
        self.declarations = []  # the other blocks, as a name and a text
        self.expressions = Expressions(FORMS, self.rng, ["(WT / 70)", "(CRCL / 90)", "TVCL", "THETA1"])
        self.count = 0
        self.steady = set()  # the covariates that should not change
        self.rates = [0]  # the kinds of RATE that a dose may have
        self.plugin = self.rng.choice(["", "", "", "autodec", "nm-vars", "nm-like"])
        self.follows_rows = self.chance(0.15)
        self.has_lag = self.chance(0.03 if self.follows_rows else 0.25)
        self.has_depot = self.chance(0.5)
        self.has_metabolite = False
        self.reads_time = self.follows_rows
        self.reads_tad = False
        self.write_parameters()
        self.write_matrices()
        self.write_kinetics()
        self.write_dosing()
        self.output = self.write_output()
        self.text = self.assembled()
        self.records = pd.DataFrame([row for subject in (1, 2) for row in self.rows(subject)])

    def chance(self, probability):
        return self.rng.random() < probability

    def add(self, template):
        """Add the code of a template, and return the name of its value."""
        self.count += 1
        code = (
            self.expressions.filled(template).replace("$X", f"x{self.count}").replace("$Y", f"u{self.count}_")
        )
        for line in code.split("\n"):
            block, text = re.fullmatch(r"(?:([A-Z]+): )?(.*)", line).groups()
            if text not in self.blocks[block or "MAIN"] or not block:
                self.blocks[block or "MAIN"].append(text)
        return f"x{self.count}"

    def factor(self):
        """Add code for a value between 0.5 and 1.5, and return its expression."""
        if self.plugin == "nm-like":
            templates = [
                "$X = {p}",
                "$X = {p} ; NONMEM's comment\n; $X = 2",
                "$X = 1\nIF (WT.GT.70.AND.SEX.EQ.1) THEN\n$X = {p}\n"
                "ELSE IF (FORM.NE.1) THEN\n$X = 2\nELSE\n$X = 3\nENDIF",
                "$X = EXP(0.1) * SQRT(WT / 70)\nIF (CRCL.LE.90) $X = $X * LOG(9)",
            ]
        elif self.chance(0.06):
            templates = FROM_FIRST_ROW
            self.steady |= {"WT", "CRCL", "FORM"}
        else:
            # mrgsolve rejects some code under these plugins.
            unfit = {"nm-vars": r"else if|if .* \$X \*=", "autodec": r"GLOBAL: (double|name|typedef)|local_"}
            templates = [x for x in USUAL if not re.search(unfit.get(self.plugin, "(?!)"), x)]
        name = self.add(self.rng.choice(templates))
        if self.chance(0.5):
            self.expressions.names.append(name)
        return f"(0.5 + {name} / (1.0 + {name}))"

    def assign(self, name, value, block="MAIN"):
        is_automatic = self.plugin in ("autodec", "nm-like") and self.chance(0.8)
        self.blocks[block].append(f"{'' if is_automatic else 'double '}{name} = {value};")

    def write_parameters(self):
        clearance = round(self.rng.uniform(2, 6), 2)
        self.declarations += [
            self.rng.choice(
                [
                    ("PARAM", f"TVCL = {clearance}, TVV = 100 / 3 // TVV = 9\nTVKA = exp(0.3),"),
                    (
                        "PARAM",
                        f"@annotated\nTVCL : {clearance} : CL (L/h)\nTVV : 2^5 : V: all\nTVKA : 1.3 : ka",
                    ),
                    ("PARAM", f">> annotated = FALSE\nTVCL = {clearance}\nTVV = 3e1\nTVKA = sqrt(2)"),
                    ("PARAM", f"@annotated FALSE @tag pk\nTVCL = {clearance}, TVV = 40, TVKA = 1.1"),
                ]
            ),
            self.rng.choice(
                [
                    ("THETA", "1.2 0.4"),
                    ("THETA", "@annotated\n0.8 : a\n2 : b"),
                    ("PARAM", "THETA1 = 2, THETA2 = 1"),
                ]
            ),
            self.rng.choice(
                [
                    ("INPUT", "WT = 70, CRCL = 90, SEX = 0, FORM = 1"),
                    ("PARAM", "@covariates\nWT = 60, CRCL = 80\nSEX = 1, FORM = 2"),
                    ("PARAM", "WT = 75, CRCL = 100, SEX = 0\n$PARAM @annotated @cov\nFORM : 1 : tablet"),
                ]
            ),
        ]
        if self.chance(0.3):
            self.blocks["SET"].append(self.rng.choice(SETTINGS))

    def write_matrices(self):
        labelled = [
            "@labels ECL EV EKA\n0.09 0.04 0.16",
            "@block @labels ECL, EV, EKA\n0.09\n0.01 0.04\n-0.02, 0, 0.16",
            "@block FALSE @prefix E @labels CL V KA\n0.09 0.01 0.04",
            "@annotated @correlation\nECL : 0.09 : on CL\nEV : 0.5 0.04 : on V\nEKA : 0 -0.2 0.16 : on KA",
            "@annotated\nECL : on CL\nEV : on V\nEKA : on KA\n0.09 0.04 0.25",
            "labels = s_(ECL, EV), block = TRUE\n0.09 0.01 0.04\n$OMEGA @labels EKA @name ka\n0.3",
        ]
        plain = [
            "0.09 0.04 0.16",
            "@!block\n0.09 0.01 0.04",
            "@block FALSE\n0.09 0.01 0.04",
            "@cor\n0.09 0.3 0.04\n$OMEGA\n0.2 // 0.3",
            ">> block = T\n0.09 0.01 0.04\n$OMEGA @correlation FALSE\n0.1 0.01 0.1",
            "0.09 0.04\n$OMEGA @use FALSE\n0.2",
        ]
        omega = self.rng.choice(labelled + plain)
        self.effects = ["ECL", "EV", "EKA"] if omega in labelled else ["ETA(1)", "ETA(2)", "ETA(3)"]
        sigma = self.rng.choice(["0.04 0.01", "@block\n0.04 0.005 0.01", "0.09\n$SIGMA 0.02", "0.04 0"])
        self.declarations += [("OMEGA", omega), ("SIGMA", sigma)]

    def write_kinetics(self):
        is_closed = self.chance(0.45)
        self.has_equations = not is_closed
        size = self.rng.choice([1, 1, 2, 3] if is_closed else [1, 1, 2])
        advan, names = CLOSED_FORMS[size, self.has_depot]
        self.states = ["GUT"] * self.has_depot + ["CENT", "P1", "P2"][:size]
        suffix = "i" if is_closed and self.chance(0.15) else ""
        names = [name + suffix for name in names.split()]
        self.volume = names[1]
        clearance = f"TVCL * exp({self.effects[0]}) * {self.factor()} * {self.factor()}"
        volume = f"TVV * exp({self.effects[1]}) * {self.factor()}"
        for templates in [FROM_NEXT_ROW] * self.follows_rows + [HAZARDS] * self.chance(0.09):
            if self.plugin != "nm-like":
                name = self.add(self.rng.choice(templates))
                clearance += f" * (0.5 + {name} / (1.0 + {name}))"
        others = ["3 * THETA(2)", "45", "1.1", "90"][: 2 * size - 2]
        values = [clearance, volume, *others, f"TVKA * exp({self.effects[2]})"]
        for name, value in zip(names, values, strict=False):
            self.assign(name, value)
        if not is_closed:
            self.write_equations(names)
            return
        trans = ", trans = 11" * bool(suffix)
        depot = self.rng.choice(["TRUE", "T"] if self.has_depot else ["FALSE", "F"])
        listed = self.rng.choice([" ", ", "]).join(self.states)
        options = self.rng.choice(
            [
                f'cmt = "{listed}", depot = {depot}{trans}',
                f"ncmt = {size}, depot = {depot}{trans}\n$CMT {listed}",
                f"advan = {advan}{trans}\n$CMT {listed}",
                f"@advan {advan} @cmt {listed}" + " @trans 11" * bool(suffix),
            ]
        )
        self.declarations.append(("PKMODEL", options))
        if self.chance(0.1):
            self.blocks["MAIN"].append(f"CENT_0 = 9 * {self.factor()};")

    def write_equations(self, names):
        concentration = f"CENT / {self.volume}"
        clearance = self.rng.choice(
            ["CL"] * 4 + [f"CL * 9 / (6 + {concentration})", "CL * (1 + SOLVERTIME / 20)"]
        )
        self.reads_time |= "SOLVERTIME" in clearance
        self.assign("OUT", f"{clearance} * {concentration}", "ODE")
        changes = {"CENT": "-OUT"}
        if self.has_depot:
            changes = {"GUT": "-KA * GUT", "CENT": "KA * GUT - OUT"}
        if "P1" in self.states:
            changes["P1"] = f"Q * ({concentration} - P1 / {names[3]})"
            changes["CENT"] += f" - {changes['P1']}"
        self.has_metabolite = self.chance(0.3)
        if self.has_metabolite:
            self.states.append("MET")
            changes["MET"] = self.rng.choice(["0.6 * OUT - 0.2 * MET", "0.3 * (MET_0 - MET) + OUT"])
            start = self.rng.choice(["", "MET_0 = 5;", "MET_0 = WT / 10;", "if (SEX == 1) MET_0 = 4;"])
            self.blocks["MAIN"].append(start)
            self.steady |= {"WT"} if "MET_0" in changes["MET"] else set()
        for state, change in changes.items():
            target = f"DADT({self.states.index(state) + 1})" if "nm" in self.plugin else f"dxdt_{state}"
            self.blocks["ODE"].append(f"{target} = {change};")
        self.declarations.append(
            self.rng.choice(
                [
                    ("CMT", " ".join(self.states)),
                    ("CMT", "@annotated\n" + "\n".join(f"{state} : amount (mg)" for state in self.states)),
                    ("INIT", ", ".join(f"{state} = {2 * (state != 'GUT')}" for state in self.states)),
                    ("CMT", ", ".join(self.states) + "\n$VCMT SPARE"),
                ]
            )
        )

    def write_dosing(self):
        state = self.states[0]
        names = {
            role: f"{role}1" if "nm" in self.plugin else f"{role}_{state}" for role in ("F", "ALAG", "D", "R")
        }
        main = self.blocks["MAIN"]
        if self.chance(0.1):
            names = {role: f"_{role}(1)" for role in names}
        if self.chance(0.2 if self.follows_rows else 0.5):
            forms = [
                "$F = 0.6 * $P;",
                "if (FORM == 1) $F = 0.5;",
                "if (FORM == 1) $F = 0.5;\nif (FORM == 2 && SEX == 1) $F = WT / 100;",
                "$F = 1;\nif (FORM == 2) $F = 0.7 * $P;",
                "if (NEWIND <= 1) $F = FORM / 3;",
                "if (EVID == 1) $F = 100 / (50 + AMT);",
                "if (AMT > 0) double DOSE = AMT;\n$F = 100 / (50 + DOSE);",
                "if (EVID == 1 || EVID == 4) $F = 1 / (1 + TIME / 30);",
            ]
            form = self.rng.choice(forms)
            self.steady |= {"FORM"} if form.startswith(("if (FORM", "if (NEWIND")) else set()
            main.append(form.replace("$P", self.factor() if "$P" in form else "").replace("$F", names["F"]))
        if self.has_lag:
            form = self.rng.choice(["$L = 0.3;", "$L = WT / 300;", "if (SEX == 1) $L = 0.4;"])
            main.append(form.replace("$L", names["ALAG"]))
        if self.chance(0.4):
            self.rates += [-2, 40] if not self.follows_rows else [50]
            form = self.rng.choice(["$D = 1.2;", f"$D = {self.factor()};", "if (EVID != 0) $D = FORM * 0.6;"])
            main.append(form.replace("$D", names["D"]))
        elif self.chance(0.2) and not self.follows_rows:
            self.rates.append(-1)
            main.append(f"{names['R']} = 70 * {self.factor()};")

    def write_output(self):
        """Add the code for what is measured, and return the name under which mrgsolve reports it."""
        table = self.blocks["TABLE"]
        captures = self.blocks["CAPTURE"]
        amount = f"A({self.states.index('CENT') + 1})" if "nm" in self.plugin else "CENT"
        value = f"{amount}/{self.volume}"
        if self.chance(0.12):
            self.reads_tad = True
            self.assign("TAD", "self.tad()", self.rng.choice(["MAIN", "TABLE"]))
            value = f"({value}+(TAD<2)+TAD/9+1)"
        if self.chance(0.4):
            self.assign("Y", f"2 * {amount}", "TABLE")
            captures += ["Y"] * self.chance(0.5)
        if self.chance(0.3):
            captures.append(self.rng.choice([self.volume, "ETA(1), WT", "@etas 1:LAST", "TVCL2 = TVCL"]))
        if self.chance(0.35):
            ways = ["macro", "entry", "entry", "variable", "declared"] + ["in ODE"] * self.has_equations
            way = self.rng.choice(ways)
            if way == "macro":
                self.blocks["GLOBAL"].append(f"#define CP ({value})")
            elif way in ("variable", "in ODE"):
                self.assign("CP", value, "TABLE" if way == "variable" or self.reads_tad else "ODE")
            elif way == "declared":
                table.append(f"capture CP = {value};")
            captures += {"entry": [f"CP = {value}"], "declared": []}.get(way, ["CP"])
            return "CP"
        self.assign("IPRED", value, "TABLE")
        self.assign("DV", self.rng.choice(ERRORS).replace("$F", "IPRED"), "TABLE")
        if self.has_metabolite:
            table.append(f"if (self.cmt == {len(self.states)}) DV = MET / 20 * (1 + EPS(1));")
        if self.chance(0.1) and self.plugin != "nm-like":
            table.append("int tries = 0;\nwhile (DV < -99 && ++tries < 9) {\n  simeps();\n}")
        if self.chance(0.1) and self.plugin != "nm-like":  # the declarations of a second block are its own
            table.append("$TABLE\nint IPRED2 = 7;\nDV = DV * (IPRED2 / 2);")
        captures.append(self.rng.choice(["DV", "IPRED DV", "IPRED, DV"]))
        return "DV"

    def assembled(self):
        """Return the blocks as one text, in any order and under any of their names."""
        blocks = [(name, "\n".join(lines)) for name, lines in self.blocks.items() if any(lines)]
        blocks += self.declarations + [("PLUGIN", self.plugin)] * bool(self.plugin)
        blocks += [("PROB", "A model; CL = 3 @ 70 kg")] * self.chance(0.3)
        self.rng.shuffle(blocks)
        form = self.rng.choice(["${}", "${}", "[ {} ]", "[{}]"])
        texts = []
        for name, text in blocks:
            spelled = self.rng.choice([name, name, name.lower(), *SPELLINGS.get(name, [])])
            if self.plugin == "nm-like" and name in ("MAIN", "ODE", "TABLE"):
                text = re.sub(r"(?m);$", "", text)
            texts.append(form.format(spelled) + self.rng.choice(" \n") + text)
        return "\n".join(texts) + "\n"

    def rows(self, subject):
        """Yield one subject's rows. Doses are at whole hours, and levels between them or on a dose's own row's."""
        rng = self.rng
        effects = {f"ETA{i}": round(rng.uniform(-0.4, 0.4), 3) for i in range(1, 6)}
        empty = {"ID": subject, "AMT": 0, "RATE": 0, "II": 0, "ADDL": 0, "SS": 0, "CMT": 0, "EVID": 0}
        covariates = {"WT": 70, "CRCL": 90, "FORM": 1, "SEX": rng.choice([0, 1]), "AGE": 63}
        may_change = {"WT", "CRCL", "FORM"} - (self.steady if self.chance(0.95) else set())
        is_simple = self.follows_rows and self.chance(0.9)

        def changed(names):
            values = {"WT": rng.randint(45, 110), "CRCL": rng.randint(30, 140), "FORM": rng.choice([1, 2])}
            covariates.update({name: values[name] for name in names})

        def row(time, **items):
            return empty | {"TIME": time} | items | covariates | effects | {"OUTPUT": self.output}

        def level(time):
            if not (self.has_metabolite and self.output == "DV"):
                return row(time)
            return row(time, CMT=rng.choice([self.states.index("CENT") + 1, len(self.states)]))

        changed(["WT", "CRCL", "FORM"])
        time = rng.choice([0, 0, 0, 2])
        if self.chance(0.15):
            yield level(time)
            time += 1
        for number in range(rng.choice([1, 2, 2])):
            dose = {"EVID": 1, "CMT": 1, "AMT": rng.choice([50, 100]), "RATE": rng.choice(self.rates)}
            if self.has_depot and self.chance(0.15):
                dose |= {"CMT": 2, "RATE": rng.choice([0, 50])}
            if self.chance(0.25 if dose["RATE"] >= 0 else 0.1) and not is_simple:
                dose |= {"II": 3, "ADDL": rng.choice([1, 2])}
            if self.chance(0.02 if self.reads_time else 0.15):
                dose |= {
                    "II": 12 if not dose.get("ADDL") else 5,
                    "SS": 1,
                    "ADDL": min(dose.get("ADDL", 0), 1),
                }
            elif (
                number and self.chance(0.15) and not self.has_lag
            ):  # mrgsolve 2.0.1 does not reset for a lagged dose
                dose["EVID"] = 4
            elif number and self.chance(0.05):
                yield row(time, EVID=3, CMT=1)
            if number and (self.follows_rows or self.chance(0.3)) and self.chance(0.8):
                yield level(time)
            yield row(time, **dose)
            for index, gap in enumerate([0.5, rng.choice([2.5, 3.5, 4.5]), rng.choice([6.5, 7.5])]):
                # Until a lagged dose enters, mrgsolve keeps what $MAIN made of the row before, and pkpred does not.
                if self.chance(0.4) and (index or not self.has_lag):
                    changed(sorted(may_change))
                if index == 1 and is_simple and dose["RATE"] > 0:
                    yield row(time + dose["AMT"] / dose["RATE"], EVID=2, CMT=1)
                yield level(time + gap)
            if self.chance(0.4):
                changed(sorted(may_change))
            time += rng.choice([9, 12])
