"""Hypothesis strategies for one patient's history, and the many ways in which people write it down.

A new way to write records joins `written`, and laws 1, 2 and 5 then cover it. A history suits `generators.models`.
"""

import datetime as dt
import itertools
from dataclasses import dataclass, field

import pandas as pd
from hypothesis import strategies as st

import pkpred as pk

# Hypothesis favours the first of each choice, so a history is written and changed by a plain generator.
writers = st.randoms(use_true_random=True)
ORIGIN = dt.datetime(2026, 1, 13, 8)
PLACES = {"IV": "central", "PO": "depot"}

# The period of some orders, and when each has its dose within that.
CYCLES = [
    (8, [0]),
    (12, [0]),
    (24, [0]),
    (8, [0, 4]),
    (24, [0, 12]),
    (24, [0, 10]),
    (24, [0, 6, 12]),
    (168, [0, 48, 96]),
]


def weighed(spec):
    """Return the model of a dict from `generators.models`, which then states the unit of its weight."""
    return pk.Model.from_dict(spec | {"covariates": {"WT": {"unit": "kg"}}})


@dataclass(frozen=True)
class Order:
    """Equal doses at equal intervals, in mg and hours."""

    start: float
    amount: float
    every: float
    count: int
    duration: float
    route: str

    @property
    def times(self):
        """The time of each dose."""
        return [self.start + number * self.every for number in range(self.count)]


@dataclass(frozen=True)
class History:
    """Orders, doses that were ``held``, and levels and weights by time. The first level may be ``censored``."""

    orders: tuple[Order, ...]
    held: tuple[float, ...]
    levels: dict[float, float]
    censored: bool
    weights: dict[float, float]

    @property
    def last_orders(self):
        """The orders of the last cycle."""
        last = self.orders[-1]
        return [order for order in self.orders if order.start + order.every * order.count > last.start]

    @property
    def end(self):
        """A time after every row."""
        return max(*self.levels, *self.weights, *self.held, *(order.times[-1] for order in self.orders)) + 4


@st.composite
def histories(draw, spec):
    """Draw a `History` for a model's dict. Orders follow one another, or several take turns in a cycle."""
    is_infused = draw(st.booleans())
    routes = ["IV", "PO"] if spec["structure"]["absorption"] and not is_infused else ["IV"]
    orders, held, start = [], [], 0
    for _ in range(draw(st.integers(1, 3))):
        route = draw(st.sampled_from(routes))
        duration = draw(st.sampled_from([0.5, 2] if is_infused else [0, 0.5, 2])) if route == "IV" else 0
        every, offsets = draw(st.sampled_from(CYCLES))
        count = draw(st.integers(1, 4))
        for offset in offsets:
            amount = draw(st.sampled_from([50, 100, 125]))
            orders.append(Order(start + offset, amount, every, count, duration, route))
        start += every * count
        if draw(st.booleans()):
            held.append(start)
            start += every
    halves = st.integers(6, 2 * start).map(lambda half: half / 2)
    levels = draw(st.dictionaries(halves, st.sampled_from([2.5, 4.2, 7.75]), min_size=1, max_size=3))
    later = draw(st.dictionaries(halves.map(lambda time: time + 0.25), st.sampled_from([60, 85]), max_size=1))
    if censored := draw(st.booleans()):  # a limit that is many SDs above the curve cannot matter
        levels[next(iter(levels))] = 2.5
    return History(tuple(orders), tuple(held), levels, censored, {0: 72.5, **later})


@dataclass(frozen=True)
class Writing:
    """Tables of cells, and the options that they are read with.

    ``idle`` are the cells that cannot matter, as (table, header, row): those of a held dose, for instance.
    ``states`` has what it says beyond the doses that were given: their intervals as II, and held ones as STATUS.
    """

    tables: tuple[pd.DataFrame, ...]
    options: dict = field(default_factory=dict)
    dated: bool = False
    idle: frozenset = frozenset()
    states: frozenset = frozenset()

    def time(self, hours):
        """Return a time as a question about these records gives it."""
        return ORIGIN + dt.timedelta(hours=hours) if self.dated else hours

    def files(self, folder, separator=","):
        """Write the tables as text, and return their paths."""
        paths = [folder / f"table{number}.csv" for number in range(len(self.tables))]
        for path, table in zip(paths, self.tables, strict=True):
            table.to_csv(path, sep=separator, index=False)
        return paths


# For each meaning, its header in NONMEM's words and in a hospital's.
_HEADERS = {
    "ID": "MRN",
    "AMT": "Dose",
    "DUR": "Infusion time",
    "RATE": "Infusion rate",
    "END": "End time",
    "II": "Dose interval",
    "ADDL": "Additional doses",
    "ROUTE": "Route",
    "STATUS": "Status",
    "DV": "Level",
    "WT": "Weight",
}
# Units, with how many of each make one of the model's.
_UNITS = {
    "time": {"h": 1, "min": 60, "days": 1 / 24},
    "AMT": {"mg": 1, "g": 1e-3, "mcg": 1e3},
    "RATE": {"mg/h": 1, "mg/min": 1 / 60},
    "DV": {"mg/L": 1, "ng/mL": 1e3},
    "WT": {"kg": 1, "lb": 1 / 0.45359237},
}
_ROUTES = {"IV": ["IV", "INTRAVENOUS DRIP", "iv push"], "PO": ["PO", "Oral"]}


def _dose_rows(rng, history):
    """Write the doses as rows, with ADDL, or as a pump's log; and their lengths in one of three ways."""
    infused = all(order.duration for order in history.orders)
    repeats = rng.choice(["rows", "ADDL", *["pump"] * 2 * infused])
    length = rng.choice(["DUR", "RATE", *["END"] * (repeats == "rows")])
    place = rng.choice(["CMT", "ROUTE"])
    rows = []
    for order in history.orders:
        route = PLACES[order.route] if place == "CMT" else rng.choice(_ROUTES[order.route])
        rate = order.duration and order.amount / order.duration
        for time in order.times[:1] if repeats == "ADDL" else order.times:
            if repeats == "pump":
                rows += [
                    {"TIME": time, "RATE": rate, place: route},
                    {"TIME": time + order.duration, "RATE": 0},
                ]
                continue
            lengths = {"DUR": order.duration, "RATE": rate, "END": time + order.duration}
            rows.append({"TIME": time, "AMT": order.amount, length: lengths[length], place: route})
            if repeats == "ADDL":
                rows[-1] |= {"II": order.every if order.count > 1 else None, "ADDL": order.count - 1}
    if repeats != "pump" and history.held and rng.random() < 0.5:
        rows = [row | {"STATUS": "Given"} for row in rows]
        rows += [{"TIME": time, "AMT": 100, "STATUS": "Held"} for time in history.held]
    return rows


def _level_rows(rng, history):
    """Write the levels, with a censored one in one of three ways."""
    rows = [{"TIME": time, "DV": level} for time, level in history.levels.items()]
    if history.censored:
        limit = rows[0]["DV"]
        rows[0] |= rng.choice([{"CENS": 1}, {"DV": None, "BLQ": 1, "LLOQ": limit}, {"below": True}])
    return rows


def _in_units(table, units, sizes):
    """Return the table in these units, with the levels that are ``below`` their value written so."""
    table = table.assign(**{name: table[name] * sizes[name] for name in units if name in table})
    if "below" in table:
        below = table.pop("below").notna()
        table["DV"] = (
            table["DV"].astype(object).mask(below, [f"<{level!r}" for level in table["DV"].tolist()])
        )
    return table


def _on_the_clock(table, form):
    for name in table.columns.intersection(["TIME", "END"]):
        moments = ORIGIN + pd.to_timedelta(table[name], unit="h")
        table = table.assign(**{name: moments.dt.strftime(form)})
    return table


def _idle(table):
    """Yield the cells that cannot matter: those of a held dose, and the time of the first weight."""
    if "STATUS" in table:
        yield from itertools.product(("ID", "TIME", "AMT"), table.index[table["STATUS"] == "Held"])
    if "WT" in table:
        yield "TIME", table["WT"].first_valid_index()
        yield from (("ID", row) for row in table["WT"].dropna().index)  # another patient's is of no account


def written(rng, history):
    """Return a random `Writing` of the history."""
    parts = [
        [{"TIME": time, "WT": weight} for time, weight in history.weights.items()],
        _level_rows(rng, history),
        _dose_rows(rng, history),
    ]
    layout = rng.choice(["sorted", "stacked", "apart"])
    tables = [pd.DataFrame(rows) for rows in (parts if layout == "apart" else [sum(parts, [])])]  # noqa: RUF017
    if layout != "stacked":
        tables = [table.sort_values("TIME", kind="stable", ignore_index=True) for table in tables]

    form = rng.choice([None, None, "%Y-%m-%d %H:%M", "%d.%m.%Y %H:%M", "%d %b %Y %I:%M %p"])
    kinds = dict.fromkeys(("DUR", "II") if form else ("TIME", "END", "DUR", "II"), "time")
    kinds |= {name: name for name in _UNITS if name != "time"} | {"LLOQ": "DV"}
    stated = rng.random() < 0.5
    units = {name: rng.choice([*_UNITS[kind]]) for name, kind in kinds.items() if stated}
    sizes = {name: _UNITS[kinds[name]][unit] for name, unit in units.items()}
    options = {"units": {"DV": units["DV"]}} if stated else {}
    if form:
        options |= {"date_order": "dmy"} if form.startswith("%d.") else {}
        tables = [_on_the_clock(table, form) for table in tables]
    names = _HEADERS if rng.random() < 0.5 else {}

    def header(name):
        return names.get(name, name) + (f" ({units[name]})" if name in units else "")

    tables = [_in_units(table, units, sizes).assign(ID=7) for table in tables]
    idle = {(number, header(name), row) for number, table in enumerate(tables) for name, row in _idle(table)}
    states = {name for row in parts[2] for name in ("II", "STATUS") if row.get(name)}
    headed = tuple(table.rename(columns=header) for table in tables)
    return Writing(headed, options, bool(form), frozenset(idle), frozenset(states))
