"""The results of other programs are read and written here: NONMEM, Monolix, CmdStan and ArviZ.

Their models' code belongs in `pkpred.translate`.
"""

from pkpred.io.arviz import from_arviz, to_arviz
from pkpred.io.cmdstan import read_cmdstan
from pkpred.io.monolix import model_from_monolix, posterior_from_monolix, read_monolix
from pkpred.io.nonmem import model_from_nonmem, posterior_from_nonmem
from pkpred.io.nonmem_run import NonmemRun, read_nonmem_run
from pkpred.io.population_draws import model_from_draws
from pkpred.tables.nonmem import read_nonmem, read_nonmem_draws

__all__ = [
    "NonmemRun",
    "from_arviz",
    "model_from_draws",
    "model_from_monolix",
    "model_from_nonmem",
    "posterior_from_monolix",
    "posterior_from_nonmem",
    "read_cmdstan",
    "read_monolix",
    "read_nonmem",
    "read_nonmem_draws",
    "read_nonmem_run",
    "to_arviz",
]
