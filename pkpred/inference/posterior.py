"""What is known about one subject's parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pkpred import arguments, limits
from pkpred.arguments import Matrix, Numbers, TableLike
from pkpred.display import Display, Displayed
from pkpred.engine import random
from pkpred.engine.cohort import Cohort
from pkpred.errors import Finding
from pkpred.inference import checks, imported
from pkpred.inference.draws import Draws
from pkpred.inference.named import last_parameters, named_draws
from pkpred.inference.quality import Quality
from pkpred.library import ModelLike, as_model
from pkpred.model import Model
from pkpred.reading import RecordsLike
from pkpred.records import Records

QUANTILES = (0.05, 0.5, 0.95)


def quantile_name(level: float) -> str:
    """Return the name of a quantile's column: "q5" for 0.05."""
    return f"q{100 * level:.10g}"


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Displayed):
    """Weighted joint draws for one subject, with the model and records that they belong to.

    Make one with `fit`, `Posterior.from_draws` or `Posterior.from_normal`.

    Attributes
    ----------
    quality : how the draws were made, and how good they are.
    seed : the seed that made them; 0 for given draws.
    """

    sample: Draws

    @classmethod
    def from_draws(
        cls,
        model: ModelLike,
        records: RecordsLike,
        draws: TableLike,
        weights: Numbers | None = None,
        *,
        chains: Numbers | None = None,
        columns: Mapping[str, str] | None = None,
    ) -> "Posterior":
        """Make a posterior from draws that were made elsewhere.

        Parameters
        ----------
        draws
            A DataFrame or a dict of columns, a row for each draw. A column binds any name in the model: a
            random effect, a parameter or an error term; ``kappa[2]`` binds an effect on the second occasion.
            Columns ID, chain, iteration, draw, weight and log_weight (with or without a leading dot)
            describe the draws.
        weights
            One for each draw, on any scale.
        chains
            Each draw's chain. Autocorrelation is allowed for with or without them.
        columns
            The model's names mapped to those of the draws, as in ``{"CL": "cl[3]"}``. Other columns then bind nothing.
        """
        return cls(imported.read_draws(as_model(model), records, draws, weights, chains, columns))

    @classmethod
    def from_normal(
        cls,
        model: ModelLike,
        records: RecordsLike,
        mean: Numbers | Mapping[str, float],
        cov: Matrix,
        draws: int = 4000,
        seed: int | None = None,
    ) -> "Posterior":
        """Make a posterior from a normal approximation in the random effects, as in NONMEM's .phi file.

        ``mean`` (effects,) and ``cov`` (effects, effects) follow the order of the model's random effects,
        or are labelled with their names.
        """
        return cls(
            imported.draw_normal(as_model(model), records, mean, cov, draws, random.resolve_seed(seed))
        )

    @property
    def quality(self) -> Quality:
        return self.sample.qualities[0]

    @property
    def seed(self) -> int:
        return self.sample.seed

    @property
    def cohort(self) -> Cohort:
        return self.sample.cohort

    @property
    def model(self) -> Model:
        return self.cohort.model

    @property
    def records(self) -> Records:
        return self.cohort.records

    @property
    def ess(self) -> float:
        """The effective sample size."""
        return float(self.sample.weighting.ess[0])

    @property
    def members(self) -> tuple[tuple[float, "Posterior"], ...]:
        """Each model's weight and posterior, as in a model average."""
        return ((1.0, self),)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """What is doubtful about the draws, or about the records under this model. Checked on first use."""
        return tuple(checks.findings(self.sample)[0])

    def check_levels(self) -> pd.DataFrame:
        """Return a row for each level, which says how surprising it is, given all the others.

        ``expected``, ``lower`` and ``upper`` are the median and 90% interval of the latent value, given
        the other levels. ``p_below`` is the probability of a measured value below it, and ``surprise``
        the two-sided p-value.
        """
        return checks.leave_one_out(self.sample)

    def _columns(self) -> dict[str, np.ndarray]:
        """Return the draws by name, then the parameters that follow from them at the last level, or else the last
        row.
        """
        parameters = {name: x for name, x in last_parameters(self.sample).items() if np.isfinite(x).all()}
        return {name: x[0] for name, x in (named_draws(self.sample) | parameters).items()}

    def summary(self, quantiles: Sequence[float] = QUANTILES) -> pd.DataFrame:
        """Return a row for each name: mean, sd, quantiles, the mean's Monte Carlo error, and shrinkage.

        Parameters are those at the last level. Shrinkage is a random effect's posterior variance over its
        prior variance: near 1, the levels said little about it.
        """
        levels = [arguments.between(level, "a quantile", 0, 1) for level in arguments.listed(quantiles)]
        columns = self._columns()
        values = np.array(list(columns.values())).reshape(len(columns), self.sample.weighting.draws)
        moments, quantile_values = self.sample.weighting.summarise(values, levels)
        prior = {
            name: variance or np.nan
            for effects in (self.model.random, self.model.occasion)
            for name, variance in zip(effects.names, np.diag(effects.omega), strict=True)
            if name not in self.model.drift.names
        }
        table = {
            "mean": moments[:, 0],
            "sd": moments[:, 2],
            **{quantile_name(level): quantile_values[:, k, 0] for k, level in enumerate(levels)},
            "mcse": moments[:, 1],
            "shrinkage": moments[:, 4] / [prior.get(name.partition("[")[0], np.nan) for name in columns],
        }
        return pd.DataFrame(table, index=pd.Index(list(columns), name="name"))

    def weighted_draws(self, *, parameters: bool = False) -> tuple[pd.DataFrame, np.ndarray]:
        """Return the draws, a row each, and their weights. ``parameters`` adds the parameters at the last level."""
        columns = self._columns()
        if not parameters:
            columns = {
                name: x for name, x in columns.items() if name not in self.cohort.compiled.parameter_names
            }
        weighting = self.sample.weighting
        return pd.DataFrame(columns, range(weighting.draws)), weighting.weights[0].copy()

    def draws(self, count: int | None = None, *, parameters: bool = False) -> pd.DataFrame:
        """Return equally weighted draws, a row each: resampled if they have weights or ``count`` is given."""
        frame = self.weighted_draws(parameters=parameters)[0]
        weighting = self.sample.weighting
        if count is None and weighting.as_they_are:
            return frame
        count = weighting.resampled_draws if count is None else arguments.whole(count, "count")
        limits.check_values(count * frame.shape[1], "draws × names", copies=4)
        index = weighting.resample(count, random.key(self.seed, "resample", self.records.ids[0]))
        return frame.iloc[index].reset_index(drop=True)

    def describe(self) -> Mapping[str, str]:
        """Return the conditions of any result that rests on this posterior."""
        method = self.quality.describe(self.sample.weighting.draws)
        return {"model": self.model.name, "posterior": method, **self.cohort.describe()}

    @property
    def conditions(self) -> Mapping[str, str]:
        """The model, how the draws were made, and what was made of the records."""
        return self.describe()

    def display(self) -> Display:
        title = (
            f"{'Prior' if self.quality.method == 'prior' else 'Posterior'} for subject {self.records.ids[0]}"
        )
        return Display(title, self.summary().reset_index(), self.describe(), self.findings)
