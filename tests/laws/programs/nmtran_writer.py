"""Writes a random control stream and its data, as users of NONMEM write them.

In the templates of code, | stands for the end of a line.
"""

import datetime as dt
import math
import random
import re

from laws.programs.grammar import Expressions, Forms

POSITIVE = (
    "({p}+{p})/2|{p}*{p}|{p}/({p})|({p})**0.75|({p})**(-0.5)|SQRT({p})|DSQRT({p})|PSQRT({p})|EXP(-({p})/4)"
    "|DEXP(0.1*{p})|PEXP(0.1*{p})|LOG(2+{p})|PLOG(2+{p})|LOG10(9+{p})|(0.5+ABS(1-{p}))|MIN({p},{p})|MAX({p}, 0.7)"
    "|(1+0.5*SIN({p}))|(1+COS({p})**2)|(0.5+PHI({p}-1))|(2-1/2*{p}/(1+{p}))|2**2**(-{p})|(3+(-1)*{p}/(1+{p}))/2"
    "|(-1**2+2+{p})/2|(1+INT(2.3*{p}+0.0123))/3|(0.5+MOD(0.0123+{p},1.37))|(1+EXP(-GAMLN(1+{p})))/2|(3-1-1/2/2)*{p}"
)
CONDITIONS = (
    "SEX.EQ.1|SEX==0|SEX.NE.1|GRP/=2|GRP.EQ.2|GRP.GE.2|WT.GT.70|WT<=60|WT .LT. 8.D1|WT>=70.|{p}.GT.1.0371"
    "|{c}.AND.{c}|{c}.OR.{c}|{c} .OR. {c} .AND. {c}|.NOT.SEX.EQ.1"
)
FORMS = Forms(
    ["1", "2", "0.5", "1.5D0", ".8", "12E-1", "3/4", "1."], POSITIVE.split("|"), CONDITIONS.split("|")
)
# The basic parameters of each ADVAN and TRANS, with their typical values. c is the central compartment's number.
BASIC = {
    (1, 1): "K=.12",
    (1, 2): "CL=4 V=40",
    (2, 1): "K=.15 K{c}{d}=.3 K{d}{c}=.2",
    (2, 3): "CL=4 V=20 Q=5 VSS=900",
    (2, 4): "CL=4 V{c}=20 Q=5 V{d}=30",
    (2, 5): "ALPHA=3 BETA=.08 AOB=2",
    (2, 6): "ALPHA=6 BETA=.05 K{d}{c}=.5",
    (3, 1): "K=.2 K{c}{d}=.3 K{d}{c}=.4 K{c}{e}=.1 K{e}{c}=.15",
    (3, 4): "CL=5 V{c}=20 Q{d}=5 V{d}=15 Q{e}=3 V{e}=25",
}
ADVANS = {1: (1, 2), 2: (3, 4), 3: (11, 12)}
# Y for a prediction P, with any lines before it. E and G are residuals, and T and U are THETAs.
PLAIN_ERRORS = [
    "Y=P+E",
    "Y=P*(1+E)",
    "Y=P+P*E+G",
    "W=SQRT(T**2+(U*P)**2)|Y=P+W*E",
    "W=T+U*P|IF (W.EQ.0) W=1|Y=P-W*E",
    "Y=P+P**0.7*E",
    "W=1|IF (P.GT.1) W=P|Y=P+W*E*T",
    "W=T|IF (SEX.EQ.1) W=U|Y=P*(1+W*E)+G",
    "Y=P+P*E*EXP({eta})",
    "IF (GRP.EQ.1) THEN|Y=P+E|ELSE|Y=P*(1+G)|ENDIF",
    "Q1=0|IF (GRP.EQ.2) Q1=1|Y=Q1*(P+E)+(1-Q1)*(P+P*G)",
    "Y=P+E|IF (WT.GT.70) Y=P+T*E|IF (GRP.EQ.3) Y=1.1*P+G",
    "W=SQRT(P*P*SIGMA(1,1)+SIGMA(2,2))|IWRES=(DV-P)/(W+1)|Y=P+P*EPS(1)+EPS(2)",
    "Y=T*LOG(P+1)+E",
    "Y=100*P/(U+P)+E",
]
LOGS = {
    "IPRED=LOG(P)": 1,
    "IPRED=0|IF (P.GT.0) IPRED=LOG(P)": 1,
    "IPRED=LOG(P+1E-6)": 1,
    "IPRED=PLOG(P)": 1,
    "FLAG=0|IF (P.EQ.0) FLAG=1|IPRED=(1-FLAG)*LOG(P+FLAG)": 1,
    "FLAG=0|IF (AMT.NE.0) FLAG=1|IPRED=(1-FLAG)*LOG(P+FLAG)": 1,
    "IPRED=LOG(1000*P)-LOG(1000)": 1,
    "IPRED=MAX(LOG(P),-1)": 1,
    "IPRED=0.5*LOG(P**2)": 1,
    "IPRED=LOG(P)|IF (GRP.EQ.2) IPRED=IPRED+T": 1,
    "IPRED=LOG10(P)": math.log(10),
    "IPRED=LOG(P)/LOG(10)": math.log(10),
    "IPRED=0.434294481903*DLOG(P)": math.log(10),
    "IPRED=LOG(P)/LOG(2.)": math.log(2),
    "IPRED=LOG(P+1)": 1,
}
CENSORING = [
    "IF (BLQ.EQ.0) THEN|F_FLAG=0|Y=IPRED+W*EPS(1)|ELSE|F_FLAG=1|Y=CUMD|MDVRES=1|ENDIF",
    "IF (BLQ.EQ.0) THEN|F_FLAG=0|Y=IPRED+W*EPS(1)|ENDIF|IF (BLQ.EQ.1) THEN|F_FLAG=1|Y=CUMD|ENDIF",
    "IF (BLQ.EQ.1) F_FLAG=1|IF (BLQ.EQ.1) Y=CUMD|IF (BLQ.EQ.0) Y=IPRED+W*EPS(1)",
    "IF (DV.GE.LOQ) THEN|F_FLAG=0|Y=IPRED+W*EPS(1)|ENDIF|IF (DV.LT.LOQ) THEN|F_FLAG=1|Y=CUMD+1E-30|ENDIF",
    "Y=IPRED+W*EPS(1)|IF (DV.LE.LOQ.AND.ICALL.NE.4) THEN|F_FLAG=1|Y=CUMD|ENDIF",
]
CHANCES = ["PHI((LOQ-IPRED)/W)", "1-PHI((IPRED-LOQ)/W)", "PHI(LOQ/W-IPRED/W)"]
# Code that changes a parameter X in ways of its own. pkpred may refuse it, but must not pass over it.
ODD_CODE = [
    "IF (NEWIND.NE.2) N=0|N=N+1|X=X*(1+N/20)",
    "IF (NEWIND.LE.1) BASE=WT|X=X*BASE/70",
    "IF (NEWIND.NE.2) FIXD=1.3|X=X*FIXD",
    "IF (NEWIND.NE.2) RAND=1+{eta}|X=X*(1+RAND/2)",
    "IF (SEX.EQ.1) COM(1)={eta}|X=X*EXP(COM(1))",
    "J=0|DO WHILE (J.LT.2)|X=X*1.1|J=J+1|ENDDO",
    "X=X*ATAN(WT)",
    '" X=X*1.2',
    "X=X*(1+A(1)/1000)",
    "X=X*(1+EVID/2)",
    "IF (WT.GT.70) KEPT=0.3|X=X*(1+KEPT)",
]
IDLE_CODE = [
    '"FIRST|"  USE PRDATA, ONLY: MXSTEP=>MXSTP01|"  MXSTEP=10000',
    "IF (NEWIND.NE.2) COUNT=0|COUNT=COUNT+1",
    "IF (AMT.GT.0) TLAST=TIME|SINCE=TIME-TLAST",
    "IF (COMACT.EQ.1) SAVED=WT",
    "IF (ICALL.EQ.3) WRITE (50,*) WT",
    "include nonmem_reserved_general|MUFIRSTREC=0",
    "IF (ICALL.EQ.4) THEN|CALL RANDOM(2,R)|SPARE=R|ENDIF",
]


class Run:
    """A control stream's ``text`` and its ``data``, with what only their author knows.

    Attributes
    ----------
    log_base, log_shift : DV is the log of the level plus the shift; the log of the base is 0 if DV is no log.
    is_lognormal : whether the levels are simulated with a log-normal error.
    has_own_records : whether the control stream is to be read without its data.
    """

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.expressions = Expressions(FORMS, self.rng, ["(WT/70)", "(1+SEX/4)", "(GRP/2)"])
        self.records = {name: [] for name in ("ABBR", "MODEL", "PK", "DES", "ERROR", "MIX", "THETA", "OMEGA")}
        self.items = ["ID", "TIME", "AMT", "DV", "WT", "SEX", "GRP", "AGE"]
        self.etas = 0
        self.log_base = self.log_shift = 0
        self.is_lognormal = False
        self.limit = None
        self.subpopulation = 1
        self.steps = self.rng.choice(["EST"] * 4 + ["SIM", "SIM", "SIM EST", ""])
        self.has_own_records = self.chance(0.25)
        self.clock = (
            None if self.has_own_records else self.rng.choice([None] * 4 + ["clock", "dates", "days"])
        )
        self.has_compartments = self.chance(0.6)
        self.keeps_last_dose = False
        self._write_kinetics()
        self._write_dosing()
        self._write_error()
        self._write_data()
        self._write_text()

    def chance(self, probability):
        return self.rng.random() < probability

    def add(self, record, code):
        code = code.replace("{eta}", self.eta()) if "{eta}" in code else code
        self.records[record] += self.expressions.filled(code).split("|")

    def theta(self, value):
        """Declare a THETA, and return how the code names it."""
        number = len(self.records["THETA"]) + 1
        text = self.rng.choice(["{}", "(0,{})", "(0, {}, 1E4)", "({} FIX)", "{} FIXED", "(-INF,{},INF)"])
        text = text.format(f"{value * self.rng.uniform(0.8, 1.2):.4g}")
        style = self.rng.random()
        self.records["THETA"].append(f"TH{number}={text}" if style < 0.05 else text)
        if 0.05 <= style < 0.1:
            self.records["ABBR"].append(f"REPLACE THETA(TH{number})=THETA({number})")
        return f"THETA(TH{number})" if style < 0.1 else f"THETA({number})"

    def eta(self):
        self.etas += 1
        return f"ETA({self.etas})"

    def parameter(self, name, value, *, varies=True):
        """Write a parameter with its covariates and random effect, in one of the usual ways."""
        typical = self.theta(value)
        forms = [
            "X=T",
            "X=T*EXP({eta})",
            "X=T*(1+{eta}/3)",
            f"MU_{self.etas + 1}=LOG(T)|X=EXP(MU_{self.etas + 1}+{{eta}})",
        ]
        if varies:
            forms += [
                "TVX=T*{p}|X=TVX*EXP({eta})",
                "X=T*(WT/70)**0.75 &|  *EXP({eta})",
                "TVX=T|IF ({c}) TVX=TVX*{p}|X=TVX*EXP({eta})",
                "IF ({c}) THEN|TVX=T|ELSE IF ({c}) THEN|TVX=T*1.3|IF ({c}) TVX=TVX/2|ELSE|TVX=T*{p}|END IF|X=TVX",
                "IF (SEX.EQ.0) TVX=T|IF (SEX.EQ.1) TVX=0.7*T|X=TVX*EXP({eta})",
                "IF ({c}) BSVX={eta}|X=T*EXP(BSVX)",
                "X=T|OLDX=X|X=X*{p}|X=(X+OLDX)/2",
            ]
        self.add(
            "PK",
            spelled(
                self.rng.choice(forms),
                X=name,
                T=typical,
                TVX=f"TV{name}",
                BSVX=f"BSV{name}",
                OLDX=f"OLD{name}",
            ),
        )

    def _write_kinetics(self):
        self.protocol = self.rng.choice(
            [""] * 20 + ["CALLFL=1", "(ONCE PER IR)", "CALLFL=0", "(NEW TIME)", "CALLFL=-2", "(EVERY EVENT)"]
        )
        self.add("PK", self.protocol)
        if self.chance(0.3):
            self.add("PK", self.rng.choice(IDLE_CODE))
        if self.chance(0.2):
            self.add("PK", "HELP={p}")
            self.expressions.names.append("HELP")
        kind = self.rng.choice(
            ["built in"] * 6 + ["linear", "linear", "saturable", "written", "written", "written"]
        )
        self.is_linear = kind in ("built in", "linear")
        {"built in": self._built_in, "saturable": self._saturable}.get(kind, lambda: self._general(kind))()
        self.measured = [self.central]
        self.parameter("VOL", 30)
        scale = "SC" if kind == "built in" and self.chance(0.2) else f"S{self.central}"
        self.add("PK", f"{scale}=VOL{self.rng.choice(['', '/10'])}")
        if self.has_compartments and self.size > self.central and self.chance(0.5):
            self.measured.append(self.size)
            self.add("PK", f"S{self.size}={self.theta(20)}")
        if self.chance(0.1):
            start = f"A_0({self.central})={self.theta(50)}*{{p}}"
            self.add("PK", self.rng.choice([start, f"IF (A_0FLG.EQ.1) THEN|{start}|ENDIF"]))
            self.is_linear = False

    def _built_in(self):
        size, trans = self.rng.choice(list(BASIC))
        depots = self.rng.randrange(2)
        self.central = 1 + depots
        self.size = size + depots
        self.dosed = 1
        self.subroutines = self.rng.choice(["ADVAN{} TRANS{}", "ADVAN={},TRANS={}", "ADVAN{}, TRANS{}"])
        self.subroutines = self.subroutines.replace("N={}", "N=ADVAN{}").replace("S={}", "S=TRANS{}")
        self.subroutines = self.subroutines.format(ADVANS[size][depots], trans)
        basic = (
            BASIC[size, trans].format(c=self.central, d=self.central + 1, e=self.central + 2)
            + " KA=1.1" * depots
        )
        pairs = [pair.split("=") for pair in basic.split()]
        for name, value in pairs:
            self.parameter(name, float(value), varies=trans not in (3, 5, 6) or name in ("CL", "KA"))
        self._alter(pairs[0][0])

    def _saturable(self):
        self.central = self.size = self.dosed = 1
        self.subroutines = "ADVAN10 TOL=9"
        self.parameter("VM", 15)
        self.parameter("KM", 90)
        self._alter("VM")

    def _general(self, kind):
        """Write a depot, a central and a further compartment, in any order, with rate constants or equations."""
        self.dosed, self.central = self.rng.sample([1, 2], 2)
        self.size = 3
        names = {self.dosed: ["DEPOT", "GUT,DEFDOSE", "ABS DEFDOS INITIALOFF"], 3: ["PERI", "MET NODOSE"]}
        names[self.central] = ["CENTRAL", "PLASMA, DEFOBSERVATION", "CENT DEFOBS NOOFF"]
        listed = [self.rng.choice(names[n]) for n in (1, 2, 3)]
        self.records["MODEL"] = [
            self.rng.choice(["", "NCOMP=3"]),
            *(f"COMP{self.rng.choice('= ')}({x})" for x in listed),
        ]
        flows = {(self.dosed, self.central): 1.1, (self.central, 0): 0.15, (self.central, 3): 0.2}
        flows[3, self.rng.choice([0, 4, self.central])] = 0.25
        rates = {pair: f"K{pair[0]}{self.rng.choice(['', 'T'])}{pair[1]}" for pair in flows}
        for pair, value in flows.items():
            self.parameter(rates[pair], value)
        self._alter(rates[self.central, 0])
        if kind == "linear":
            self.subroutines = self.rng.choice(["ADVAN5", "ADVAN7 TRANS1"])
            return
        self.subroutines = self.rng.choice(
            ["ADVAN6 TOL=9", "ADVAN13 TRANS1 TOL=9 ATOL=12", "ADVAN8 TOL=6", "ADVAN9 TOL=9"]
        )
        label = listed[self.central - 1].replace(",", " ").split()[0] if self.chance(0.2) else self.central
        factors = [
            "1",
            "1",
            "{p}",
            f"60/(60+A({label}))",
            "(1+T/(T+20))",
            "(1+0.5*SIN(T))",
            "(1+TIME/50)",
            "STEP",
        ]
        factor = self.rng.choice(factors)
        self.add("DES", ("STEP=1|IF (T.GT.7.77) STEP=1.5|" if factor == "STEP" else "") + f"FACTOR={factor}")
        changes = {1: "0", 2: "0", 3: "0"}
        for (source, sink), rate in rates.items():
            flow = f"{rate}*A({source})" + ("*FACTOR" if (source, sink) == (self.central, 0) else "")
            changes[source] += f"-{flow}"
            if sink in changes:
                changes[sink] += f"+{flow}"
        if self.chance(0.2):
            self.keeps_last_dose = True
            self.add("PK", "IF (AMT.GT.0) THEN|TDOS=TIME|PODO=AMT|ENDIF")
            changes[self.central] += "+PODO*0.2*EXP(-0.3*ABS(T-TDOS))"
        for n, change in changes.items():
            self.add("DES", f"DADT({label if n == self.central else n})={change}")

    def _alter(self, name):
        """Let occasions, time, a subpopulation, a simulation or odd code change a parameter."""
        choices = []
        if self.chance(0.12):
            self.items.append("OCC")
            choices += ["IOV=0|IF (OCC.EQ.1) IOV=ETA(IOV1)|IF (OCC.EQ.2) IOV=ETA(IOV2)|X=X*EXP(IOV)"]
        if self.chance(0.06):
            self.is_linear = False
            choices += [
                self.rng.choice(
                    ["MTIME(1)=5.55|X=X*(1+MPAST(1)/2)", "X=X*(1+TIME/100)", "IF (TIME.GT.9) X=X*1.4"]
                )
            ]
        if self.chance(0.05):
            self.subpopulation = self.rng.choice([1, 2])
            self.add("MIX", "NSPOP=2|P(1)=0.3|P(2)=1-P(1)")
            choices += ["IF (MIXNUM.EQ.2) X=X*1.5"]
        if self.chance(0.05):
            self.records["ABBR"].append("DECLARE INTEGER BAND")
            choices += ["BAND=WT/25|X=X*(1+BAND/4)"]
        if self.chance(0.05):
            self.records["ABBR"] += [
                self.rng.choice(['REPLACE SIZE="(WT / 70)"', "REPLACE SIZE=SQRT(WT)/8", "REPLACE SIZE=1.2"])
            ]
            choices += ["X=X*SIZE"]
        if self.chance(0.3):
            steps = [
                "IF (ICALL.EQ.4) X=X*1.3",
                "IF (ICALL.EQ.2) X=X*1.2",
                "IF (ICALL.EQ.4) THEN|AGE=40+9*GRP|X=X*AGE/50|ENDIF",
            ]
            steps += ["IF (ICALL.EQ.4.AND.NEWIND.NE.2) DRAWN={eta}|IF (ICALL.EQ.4) X=X*EXP(DRAWN)"]
            steps += [
                "IF (ICALL.EQ.4.AND.NEWIND.NE.2) THEN|DO WHILE (ABS(ETA(1)).GT.0.01)"
                "|CALL SIMETA(ETA)|ENDDO|ENDIF|X=X*EXP(ETA(1))"
            ]
            choices += self.rng.choices(steps, [3, 2, 2, 2, 1])
        if self.chance(0.06):
            choices += [self.rng.choice(ODD_CODE)]
        for code in choices:
            self.add("PK", spelled(code, X=name))

    def _write_dosing(self):
        n = self.dosed
        self.rates = [0]
        if self.chance(0.35):
            shares = ["F=T", "F=T*{p}", "F=1|IF ({c}) F=T", "F=1/(1+EXP(-T-{eta}))"] * 3 + [
                "F=300/(300+AMT)",
                "F=1|IF (TIME.GT.9) F=T",
            ]
            shares += ["IF (ICALL.EQ.4) F=T"] * 3 * (self.steps == "SIM")
            self.add("PK", spelled(self.rng.choice(shares), F=f"F{n}", T=self.theta(0.7)))
        if self.chance(0.25):
            self.parameter(f"ALAG{n}", 0.005 if self.clock == "days" else 0.2)
        if self.chance(0.4):
            self.items.append("RATE")
            self.rates += [40, 150]
            for rate, name, value in ((-2, f"D{n}", 1.7), (-1, f"R{n}", 60)):
                if self.chance(0.4):
                    self.rates += [rate] * 3
                    self.parameter(name, value)

    def _write_error(self):
        self.add("ERROR", self.rng.choice([""] * 8 + ["(OBSERVATIONS ONLY)", "CALLFL=0"]))
        self.sigma = self.rng.choice(
            ["0.04 0.09", "1 FIX|0.02", "BLOCK(2) 0.04 0.01 0.09", "(0.2 SD) (0.1 SD)"]
        )
        prediction = self.rng.choice(["F", "F", "CONC"])
        if prediction == "CONC":
            self.add("ERROR", f"CONC={self.rng.choice(['F', 'F*1.1', f'A({self.central})/VOL'])}")
        if self.chance(0.06):
            self.keeps_last_dose = True
            self.add(self.rng.choice(["PK", "ERROR"]), "IF (AMT.GT.0) TD=TIME")
            self.add("ERROR", f"LATE={prediction}*(1+(TIME-TD)/50)")
            prediction = "LATE"
        names = {"P": prediction, "E": self.rng.choice(["EPS(1)", "ERR(1)"]), "G": "EPS(2)"}
        names |= {"T": self.theta(0.4), "U": self.theta(0.2)}
        kind = self.rng.choice(["plain"] * 5 + ["log"] * 3 + ["exponential", "several", "several"])
        code = "IPRED=P"
        if kind == "log":
            code = self.rng.choice(list(LOGS))
            self.log_base = LOGS[code]
            self.log_shift = int("P+1)" in code)
        if kind in ("plain", "log") and self.steps == "EST" and not self.has_own_records and self.chance(0.4):
            self.items.append("BLQ")
            self.sigma = "1 FIX"
            self.limit = self.rng.choice([1, 1, 0.5, 2])
            limit = f"LOG({self.limit})/{self.log_base!r}" if self.log_base else self.limit
            code += (
                f"|W={'T' if self.log_base else self.rng.choice(['T', 'SQRT(T**2+(U*P)**2)'])}*5|LOQ={limit}"
            )
            code += f"|CUMD={self.rng.choice(CHANCES)}|{self.rng.choice(CENSORING)}"
        elif kind == "log":
            code += self.rng.choice(["|Y=IPRED+E", "|W=SQRT(T**2+U**2/(P+1)**2)|Y=IPRED+W*E"])
        elif kind == "exponential":
            code = "Y=P*EXP(E)"
            self.is_lognormal = "EST" not in self.steps
        elif kind == "several":
            column = "CMT" if len(self.measured) > 1 else self.rng.choice(["DVID", "KIND"])
            self.items += [column] * (column != "CMT")
            other, second = (self.size, "P") if column == "CMT" else (2, f"A({self.size})/9")
            first = self.central if column == "CMT" else 1
            ways = ["Y=P*(1+E)|IF (C.EQ.{1}) Y={2}+G", "IF (C.EQ.{0}) Y=P+E|IF (C.EQ.{1}) Y={2}*(1+G)"]
            ways += ["Q1=0|IF (C.EQ.{1}) Q1=1|Y=(1-Q1)*(P+E)+Q1*({2}+G)"]
            code = spelled(self.rng.choice(ways).format(first, other, second), C=column)
        else:
            code = self.rng.choice(PLAIN_ERRORS)
        if self.chance(0.15):
            code += "|IF (ICALL.EQ.4) THEN|REP=IREP|DV=Y|ENDIF"
        self.add("ERROR", spelled(code, **names))

    def _subject(self, id):
        """Return a subject's rows. No level ties with a repeat of a dose, whose order NONMEM's help leaves open."""
        rng = self.rng
        fixed = {
            "ID": id,
            "SEX": rng.randrange(2),
            "GRP": rng.randint(1, 3),
            "WT": rng.choice([50, 60, 70, 80, 95]),
            "OCC": 1,
            "AGE": 30,
        }
        time = rng.choice([0, 0, 0, 8])
        rows = []
        for course in range(rng.randint(1, 3)):
            dose = {"EVID": 1, "MDV": 1, "AMT": rng.choice([100, 250, 400]), "RATE": rng.choice(self.rates)}
            dose["CMT"] = rng.choice(
                [self.dosed] * 4 + [0] * (not self.has_own_records) + [self.central] * (dose["RATE"] >= 0)
            )
            if "ADDL" in self.items and self.chance(0.6):
                dose |= {"ADDL": rng.randint(1, 3), "II": rng.choice([6, 12])}
            if "SS" in self.items and self.chance(0.4):
                dose |= {"SS": rng.choice([1, 1, 2]), "II": 12}
            elif course and "EVID" in self.items and self.chance(0.25):
                dose["EVID"] = 4
            # In a user's own records a dose counts from its own row, and has that row's covariates. NONMEM's code keeps
            # a dose from the row above it, and with CALLFL=0 gives it the covariates of the first row of its time.
            is_tied = self.has_own_records and self.keeps_last_dose
            skips_ties = self.has_own_records and self.protocol in ("CALLFL=0", "(NEW TIME)")
            if course and (self.chance(0.3) or is_tied) and not skips_ties:
                rows.append(fixed | self._level(time))
            fixed["OCC"] = min(course + 1, 2)
            fixed["WT"] += 10 * (self.changes and self.chance(0.5))
            rows.append(fixed | dose | {"TIME": time})
            for hours in sorted(
                rng.sample([1.25, 2.5, 3.75, 5.25, 8.5, 10.75, 14.25, 20.5], rng.randint(1, 4))
            ):
                fixed["WT"] -= 5 * (self.changes and self.chance(0.3))
                row = self._level(time + hours)
                if "MDV" in self.items and self.chance(0.1):
                    row |= {"MDV": 1, "EVID": 2, "CMT": 0}
                rows.append(fixed | row)
            rows.append(fixed | self._level(time + 22.25))
            time += 48 if self.has_own_records else rng.choice([23, 47])
        return rows

    def _level(self, time):
        level = self.rng.choice([0.3, 0.8, 1.6, 3.1, 7])
        kind = self.rng.randint(1, 2)
        written = round(math.log(level + self.log_shift) / self.log_base, 4) if self.log_base else level
        row = {"TIME": time, "DV": written, "CMT": self.rng.choice(self.measured), "DVID": kind, "KIND": kind}
        return row | {"BLQ": int(level < (self.limit or 0))}

    def _write_data(self):
        rng = self.rng
        self.changes = self.chance(0.4)
        self.items += ["CMT"] * self.has_compartments + rng.choice([[], ["MDV"], ["EVID"], ["EVID", "MDV"]])
        # In a user's own records each repeat counts as a dose for code that reads AMT, where NONMEM's code sees none.
        if not (self.has_own_records and "AMT" in str(self.records)):
            self.items += rng.choice([[], [], ["II", "ADDL"], ["II", "ADDL", "SS"] if self.is_linear else []])
        rows = [row for id in (3, 11)[: rng.randint(1, 2)] for row in self._subject(id)]
        columns = [*self.items, "NOTE=DROP", *["DATE=DROP"] * (self.clock == "dates")]
        rng.shuffle(columns)
        self.options = "IGNORE=" + rng.choice("@#C")
        if self.chance(0.2) and "=" not in columns[0]:
            columns.append("OMIT")
            rows.insert(1, rows[0] | {"OMIT": 1, "AMT": 999})
            self.options += rng.choice([" IGNORE=(OMIT.EQ.1)", " IGNORE(OMIT.GT.0)", " ACCEPT=(OMIT.EQN.0)"])
        self.time_unit = {None: "", "days": "d"}.get(self.clock, "h")
        if self.clock == "days":
            self.options += rng.choice([" TRANSLATE=(TIME/24,II/24)", " TRANSLATE=(TIME/24.0000, II/24/4)"])
        lines = [self.options[7].replace("@", "") + ",".join(columns)]
        for row in rows:
            cells = {"NOTE=DROP": "-x", "OMIT": 0, "SEX": 0} | row
            if self.clock in ("clock", "dates"):
                moment = dt.datetime(2024, 2, 28, 7, 30) + dt.timedelta(hours=row["TIME"])
                minutes = round(row["TIME"] * 60) + 450
                cells["DATE=DROP"] = f"{moment:%m/%d/%Y}"
                cells["TIME"] = (
                    f"{moment:%H:%M}" if self.clock == "dates" else f"{minutes // 60}:{minutes % 60:02}"
                )
            lines.append(",".join(str(cells.get(name, rng.choice(".0"))) for name in columns))
        self.data = "\n".join(lines if self.chance(0.8) else [x.replace(",", "  ") for x in lines]) + "\n"
        self.input = [rng.choice([x, x, {"DV": "DV=OBSV", "AMT": "DOSE=AMT"}.get(x, x)]) for x in columns]

    def _write_omega(self):
        left = self.etas = max(self.etas, 1)
        blocks = [
            "BLOCK(2) 0.09 0.02 0.04",
            "BLOCK(2) STANDARD CORRELATION 0.3 0.5 0.2",
            "BLOCK(2) CHOLESKY .3 .1 .2",
        ]
        blocks += ["DIAGONAL(2) 0.1 0.05", "(0.07)x2", "BLOCK(2) FIX|0.1|-0.01 0.2"]
        while left:
            size = self.rng.randint(1, min(2, left))
            self.records["OMEGA"].append(
                self.rng.choice(blocks if size == 2 else ["0.09", "(0.3 SD)", "1D-1 FIX"])
            )
            left -= size
        if "OCC" in self.items:
            self.records["OMEGA"] += ["BLOCK(1) 0.03", self.rng.choice(["BLOCK(1) SAME", "BLOCK SAME"])]

    def _write_text(self):
        rng = self.rng
        self._write_omega()
        records = self.records
        records["ABBR"] += [rng.choice(["DERIV2=NO", "PROTECT", "NOFASTDER COMRES=2"])] * self.chance(0.15)
        half = len(self.input) // 2
        text = [
            ("PROBLEM", "random"),
            (
                "INPUT",
                rng.choice([" ", "|", " &|"]).join(map(" ".join, (self.input[:half], self.input[half:]))),
            ),
        ]
        text += [("DATA", f"data.csv {self.options}"), (rng.choice(["SUBROUTINES", "SUB"]), self.subroutines)]
        text += [("ABBR", line) for line in records["ABBR"]]
        text += [
            (name, "|" + "|".join(records[name]))
            for name in ("MODEL", "PK", "DES", "ERROR", "MIX", "THETA")
            if records[name]
        ]
        text += [("OMEGA", line) for line in records["OMEGA"]] + [("SIGMA", self.sigma)]
        text += [("SIMULATION", "(1 NEW) (2 UNIFORM)" + " ONLYSIM" * (self.steps == "SIM"))] * (
            "SIM" in self.steps
        )
        text += [(rng.choice(["ESTIMATION", "EST"]), "METHOD=1 INTER LAPLACE MAXEVAL=9999")] * (
            "EST" in self.steps
        )
        whole = "|".join(f"${name} {body}" for name, body in text)
        whole = spelled(whole, IOV1=str(self.etas + 1), IOV2=str(self.etas + 2))
        lines = [
            x + rng.choice([""] * 5 + [" ; CL=1 $PK"]) * ('"' not in x and "&" not in x)
            for x in whole.split("|")
        ]
        self.text = (
            "\n".join(x.lower() if "data.csv" not in x and self.chance(0.05) else x for x in lines) + "\n"
        )


def spelled(code, **names):
    """Return the code with each of these whole words replaced."""
    return re.sub(r"(?<![\w{])[A-Z]\w*", lambda word: names.get(word[0], word[0]), code)
