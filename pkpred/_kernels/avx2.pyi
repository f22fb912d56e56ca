from pkpred._kernels.baseline import *  # noqa: F403
