"""$SET, $ENV and $PLUGIN, which may hold only what is known to leave a model's numbers alone."""

import re
from collections.abc import Sequence

from pkpred.translate.mrgsolve.blocks import Block, completed, words_of
from pkpred.translate.r_code import CONSTANTS, RScope
from pkpred.translate.terms import refusal

# These say how finely mrgsolve solves, and when, what and in which order it reports.
_OF_THE_RUN = (
    "atol rtol ss_atol ss_rtol ss_cmt maxsteps hmin hmax ixpr mxhnil start end delta add tscale digits request "
    "outvars Req Request Trequest trequest obsonly recsort carry_out carry.out verbose debug preclean clink "
    "collapse_omega collapse_sigma fixed_type"
)
_UPDATES = ("param", "init", "omega", "sigma")
# The last of these only bring functions, each of which is refused where it is called.
_PLUGINS = (
    "nm-like nm-vars autodec semicolons N_CMT base CXX11 Rcpp RcppArmadillo RcppEigen BH mrgx tad evtools"
)


def check_settings(blocks: Sequence[Block], *, is_compiled: bool) -> None:
    """Refuse what $SET or $ENV would change in the model. A compiled model's values have those changes in them."""
    for block in blocks:
        if block.name == "SET":
            for written, node in block.settings().items():
                name = completed(written, [*_OF_THE_RUN.split(), *_UPDATES])
                if written == "nocb":
                    remedy = 'For nocb = FALSE, save the model as TOML and set covariate_carry = "forward"'
                    raise refusal(node.line, f"mrgsolve does not take nocb in $SET; remove it. {remedy}")
                if name is None or (name in _UPDATES and not is_compiled):
                    raise refusal(node.line, f"{written[:40]} in $SET is not supported")
        elif block.name == "ENV":
            for line, text in block.lines():
                for name in re.findall(r"([\w.]+)\s*(?:=(?!=)|<<?-)", text):
                    if name in CONSTANTS or name in RScope.functions or name == "PKG_CXXFLAGS":
                        raise refusal(line, f"giving {name} a meaning in $ENV is not supported")


def read_plugins(blocks: Sequence[Block]) -> set[str]:
    """Return the plugins that a file uses, with those that they bring."""
    plugins = set()
    for block in (block for block in blocks if block.name == "PLUGIN"):
        for name in words_of(block.text):
            if name not in _PLUGINS.split():
                raise refusal(block.line, f"the plugin {name[:40]} is not supported")
            plugins |= {"nm-vars", "autodec", "semicolons"} if name == "nm-like" else {name}
    return plugins
