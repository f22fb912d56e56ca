"""Builds the kernels: once for any processor, and on x86-64 again for AVX2 and for AVX-512.

On Windows the compiler is Zig's Clang, since MSVC has no vector types. Elsewhere it is the system's.

PKPRED_WINDOWS_PYTHON
    Set it to the folder of a Python for 64-bit Windows, to build for Windows on another system.
PKPRED_FLAGS
    Compiler flags that come after ours, and so win.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

WINDOWS_PYTHON = os.environ.get("PKPRED_WINDOWS_PYTHON")
PLATFORM = "win-amd64" if WINDOWS_PYTHON else sysconfig.get_platform()
FOR_WINDOWS = PLATFORM.startswith("win")
ZIG_TARGETS = {"win-amd64": "x86_64-windows-gnu", "win-arm64": "aarch64-windows-gnu"}
if FOR_WINDOWS and PLATFORM not in ZIG_TARGETS:
    sys.exit("pkpred needs a 64-bit Python")

# With the stable ABI one wheel serves Python 3.11 and all later versions. Free-threaded Python lacks it.
STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")

# No fast-math: it would reorder sums, and on the link line turn off subnormals in the host program.
FLAGS = ["-O3", "-g0", "-fwrapv", "-fno-math-errno", "-ffp-contract=fast", "-DNDEBUG"]
FLAGS.append("-DPy_LIMITED_API=0x030B0000" if STABLE_ABI else "-DPy_GIL_DISABLED")
if not FOR_WINDOWS and "gcc" in os.environ.get("CC", sysconfig.get_config_var("CC") or ""):
    FLAGS.append("-fno-tree-ter")  # keeps the interleaving of src/numerics/vmath.h
FLAGS += os.environ.get("PKPRED_FLAGS", "").split()


def architectures() -> list[str]:
    """Return the processors to compile for. On macOS one file can hold code for two, as ARCHFLAGS chooses."""
    if PLATFORM.startswith("macosx") and "-arch" in os.environ.get("ARCHFLAGS", ""):
        return re.findall(r"-arch\s+(\S+)", os.environ["ARCHFLAGS"])
    machine = PLATFORM.rpartition("-")[2].replace("amd64", "x86_64")
    return ["arm64", "x86_64"] if machine == "universal2" else [machine]


def for_x86(*flags: str) -> list[str]:
    """Return flags for the x86-64 code alone: in a universal build the compiler would refuse them for Arm."""
    if len(architectures()) == 1:
        return list(flags)
    return [word for flag in flags for word in ("-Xarch_x86_64", flag)]


def build_with_zig(extension: Extension, scratch: Path) -> Path:
    """Compile and link one build of the kernels for Windows, in a scratch folder, and return the library."""
    zig = [sys.executable, "-m", "ziglang", "cc", "-target", ZIG_TARGETS[PLATFORM]]
    python = Path(WINDOWS_PYTHON or sys.base_prefix)
    includes = [f"-I{folder}" for folder in (*extension.include_dirs, python / "include")]
    flags = ["-DMS_WIN64=", *extension.extra_compile_args]  # Python 3.11's headers define it only for MSVC
    compiled = scratch / f"{extension.name}.o"
    subprocess.run([*zig, *includes, *flags, "-c", *extension.sources, "-o", compiled], check=True)

    # Zig builds a C runtime for each set of processor flags. Linking without them makes one serve every build.
    python_library = (
        python / "libs" / ("python3.lib" if STABLE_ABI else f"python3{sys.version_info.minor}t.lib")
    )
    linked = compiled.with_suffix(".pyd")
    subprocess.run([*zig, "-O3", "-s", "-shared", compiled, python_library, "-o", linked], check=True)
    return linked


class BuildKernels(build_ext):
    """Setuptools' command, with Zig for Windows."""

    def get_ext_filename(self, fullname: str) -> str:
        if FOR_WINDOWS and STABLE_ABI:
            return os.path.join(*fullname.split(".")) + ".pyd"
        return super().get_ext_filename(fullname)

    def run(self) -> None:
        # Python would prefer a build for its own version, left by an earlier install, to the new one.
        for root in (self.build_lib, ".") if self.inplace else (self.build_lib,):
            for stale in Path(root, "pkpred", "_kernels").glob("*.cp*"):
                stale.unlink()
        super().run()

    def build_extension(self, extension: Extension) -> None:
        if not FOR_WINDOWS:
            super().build_extension(extension)
            return
        scratch = Path(self.build_temp)
        library = Path(self.get_ext_fullpath(extension.name))
        for folder in (scratch, library.parent):
            folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(build_with_zig(extension, scratch), library)


BUILDS: dict[str, list[str]] = {"baseline": []}
if "x86_64" in architectures():
    BUILDS = {
        "baseline": ["-DPKPRED_WIDE_BUILDS"],
        "avx2": for_x86("-mavx2", "-mfma"),
        "avx512": for_x86("-mavx2", "-mfma", "-mavx512f", "-mavx512dq"),
    }

extensions = [
    Extension(
        f"pkpred._kernels.{name}",
        [f"src/{name}.pyx"],
        include_dirs=["src"],
        depends=sorted(path.as_posix() for path in Path("src").rglob("*.h")),
        extra_compile_args=FLAGS + flags,
        py_limited_api=STABLE_ABI,
    )
    for name, flags in BUILDS.items()
]

options: dict[str, dict[str, object]] = {"build_ext": {"parallel": len(BUILDS)}, "bdist_wheel": {}}
if STABLE_ABI:
    options["bdist_wheel"]["py_limited_api"] = "cp311"
if WINDOWS_PYTHON:
    options["bdist_wheel"]["plat_name"] = PLATFORM
    options["build"] = {"build_base": f"build/{PLATFORM}"}  # apart from this system's own kernels

setup(
    ext_modules=cythonize(
        extensions,
        build_dir="build",
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "initializedcheck": False,
            "cdivision": True,
            "cpow": True,
            "auto_pickle": False,
        },
    ),
    cmdclass={"build_ext": BuildKernels},
    options=options,
)
