import numpy as np
import pandas as pd
import pytest
from cases import one_compartment
from numpy.testing import assert_allclose, assert_array_equal

import pkpred as pk


def test_chains_reproduce_their_own_log_density(reference):
    folder = reference / "cmdstan_csv"
    paths, data = sorted(folder.glob("logistic_output_*.csv")), pd.read_csv(folder / "logistic_data.csv")
    draws = pk.read_cmdstan(paths)
    assert list(draws) == ["chain", "draw", "beta[1]", "beta[2]"]
    assert_array_equal(draws.chain, np.repeat([1, 2, 3, 4], 100))
    assert_array_equal(draws.draw, np.tile(np.arange(1, 101), 4))
    beta = draws[["beta[1]", "beta[2]"]].to_numpy()
    z = beta @ data[["x1", "x2"]].to_numpy().T
    density = (data.y.to_numpy() * z - np.logaddexp(0, z)).sum(1) - np.log1p((beta / 2.5) ** 2).sum(1)
    assert_allclose(pk.read_cmdstan(paths, columns="lp__").lp__, density, atol=1e-12)


def test_arrays_keep_their_indices(reference):
    path = reference / "cmdstan_csv/multidim_vars.csv"
    draws, expected = pk.read_cmdstan(path), pd.read_csv(path, comment="#")
    assert_array_equal(draws.iloc[:, 2:], expected.iloc[:, 7:])
    assert_array_equal(draws["y_rep[2,4,3]"], expected["y_rep.2.4.3"])


def test_mapped_columns_bind_the_model(reference):
    draws = pk.read_cmdstan(reference / "cmdstan_csv/logistic_output_1.csv", columns={"CL": "beta[1]"})
    posterior = pk.Posterior.from_draws(one_compartment(), {"TIME": 0, "AMT": 100}, draws)
    assert_allclose(pk.forecast(posterior, 5).latent.draws()[:, 0], 10 * np.exp(-draws.CL / 2))


ROWS = "lp__,x\n0,1\n0,2\n{}0,3\n0,4\n"


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("# save_warmup = true\n" + ROWS.format("# Adaptation terminated\n"), [3, 4]),
        ("# num_warmup = 5\n# save_warmup = 1\n# thin = 2\n" + ROWS.format(""), [4]),
        ("# num_warmup = 2\n# save_warmup = false (Default)\n" + ROWS.format(""), [1, 2, 3, 4]),
        ("# num_warmup = 2\n# save_warmup = 1\n# algorithm = fixed_param\n" + ROWS.format(""), [1, 2, 3, 4]),
        ("# method = variational\n" + ROWS.format(""), [2, 3, 4]),
    ],
)
def test_only_draws_are_kept(tmp_path, text, kept):
    (tmp_path / "output.csv").write_text(text)
    assert pk.read_cmdstan(tmp_path / "output.csv").x.tolist() == kept


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# method = optimize\n" + ROWS.format(""), "gives no draws"),
        ("# num_warmup = 1000\n# save_warmup = 1\n" + ROWS.format(""), "no draws after the warm-up"),
        (ROWS.format("0\n"), "line 4 has 1 values for 2 columns"),
        (ROWS.format("#DIV/0!,2\n"), "line 4: lp__ is '#DIV/0!'"),
        ("lp__,y\n0,1\n", "not chains of one model"),
        ("", "no header"),
    ],
)
def test_other_files_are_refused(tmp_path, text, message):
    (tmp_path / "1.csv").write_text(ROWS.format(""))
    (tmp_path / "2.csv").write_text(text)
    with pytest.raises(pk.PkpredError, match=message):
        pk.read_cmdstan([tmp_path / "1.csv", tmp_path / "2.csv"])
