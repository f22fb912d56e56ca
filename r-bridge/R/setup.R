# Finding, checking and installing the Python package. Nothing here runs when the package is loaded.

session <- new.env(parent = emptyenv())
least_reticulate <- "1.41"

setup_error <- function(...) abort(paste0(...), "pkpred_setup_error")

reticulate_version <- function() utils::packageVersion("reticulate")

connect <- function() {
  if (reticulate_version() < least_reticulate) {
    setup_error(
      "reticulate ", reticulate_version(), " cannot pass arrays to NumPy 2; pkpred needs ", least_reticulate,
      ' or later. Run install.packages("reticulate") and restart R'
    )
  }
  found <- import_python()
  wanted <- as.character(utils::packageVersion("pkpred"))
  if (!identical(found, wanted)) {
    setup_error(
      "the R package pkpred is version ", wanted, " but the Python package is ", found %||% "something else",
      ". Give pk_install() the wheel or the checkout of the same version, then restart R"
    )
  }
  session$call <- reticulate::import("pkpred.bridge")$call
  session$call
}

# reticulate looks in the working folder first, where a checkout's unbuilt sources would hide what is installed.
import_installed <- function() {
  reticulate::import("pkpred", delay_load = TRUE) # so that reticulate looks for the environment r-pkpred
  sys <- withCallingHandlers(reticulate::import("sys", convert = FALSE), warning = function(warning) {
    # reticulate takes any pyproject.toml, such as the checkout's, for Poetry's.
    if (grepl("Poetry", conditionMessage(warning))) invokeRestart("muffleWarning")
  })
  if (dir.exists("pkpred") && "" %in% reticulate::py_to_r(sys$path)) {
    sys$path$remove("")
    on.exit(sys$path$append(""))
  }
  reticulate::import("pkpred")
}

is_checkout <- function(folder) file.exists(file.path(folder, "pkpred", "version.py"))

# Whether a requirement of reticulate::py_require() is a checkout, an archive or a URL of pkpred.
# The bare name is none: on PyPI it could be anybody's.
is_pkpred_source <- function(requirement) {
  source <- sub("\\[[^]]*\\]$", "", trimws(requirement)) # without its extras
  is_checkout(source) ||
    grepl("^pkpred *(\\[[^]]*\\])? *@", source) ||
    grepl("(^|[/\\\\])pkpred-[^/\\\\]*\\.(whl|tar\\.gz)$", source) ||
    grepl("^git\\+.*/pkpred(\\.git)?(@.*)?$", source)
}

# The version of the Python package.
import_python <- function() {
  if (!nzchar(Sys.getenv("RETICULATE_USE_MANAGED_VENV"))) { # or reticulate downloads a Python without pkpred
    declared <- any(vapply(reticulate::py_require()$packages, is_pkpred_source, NA))
    Sys.setenv(RETICULATE_USE_MANAGED_VENV = if (declared) "yes" else "no")
    on.exit(Sys.unsetenv("RETICULATE_USE_MANAGED_VENV"))
  }
  module <- tryCatch(import_installed(), error = function(error) {
    cause <- strsplit(conditionMessage(error), "\n")[[1]][1]
    where <- if (reticulate::py_available()) paste0(" from ", reticulate::py_exe())
    fix <- if (grepl("GLIBCXX|CXXABI", cause)) {
      "R has loaded an older libstdc++ than Python's packages need; update it, or use R and Python from one source"
    } else {
      paste(
        "Run pk_install() with the path of a wheel or a checkout and restart R,",
        "or set RETICULATE_PYTHON to a Python that has it. It is not on PyPI"
      )
    }
    setup_error("the Python package pkpred cannot be loaded", where, " (", cause, "). ", fix)
  })
  if (reticulate::py_has_attr(module, "__version__")) module$`__version__`
}

#' Set up the Python package
#'
#' `pk_install()` makes a Python virtual environment, unless it is there already, and installs the Python
#' package into it. Later R sessions find the default environment by themselves, unless `RETICULATE_PYTHON`
#' or an active virtual environment names another Python. `pk_available()` starts Python and says whether
#' pkpred is ready.
#'
#' @param source The path or URL of a wheel, which needs no compiler; or the path of a checkout or source
#'   archive, or a git URL. Never a bare name: pkpred is not on PyPI, where that name could be anybody's.
#' @param envname The name or path of the virtual environment.
#' @param python The Python that makes the environment: 3.11 or later, with a shared library. By default the
#'   first such on the `PATH`.
#' @param extras Optional parts: "report", "excel", "studies", "dask" and "arviz".
#' @return `pk_install()` returns the path of the environment's Python, invisibly. `pk_available()` returns
#'   `TRUE` or `FALSE`.
#' @examples
#' \dontrun{
#' pk_install("pkpred-0.3.0-cp311-abi3-win_amd64.whl")
#' pk_install("path/to/checkout")
#' }
#' pk_available()
#' @export
pk_install <- function(source, envname = "r-pkpred", python = NULL, extras = c("report", "excel", "studies")) {
  wanted <- requirement(source, extras)
  folder <- if (grepl("[/\\\\]", envname)) envname else file.path(reticulate::virtualenv_root(), envname)
  folder <- path.expand(folder)
  inside <- if (on_windows()) "Scripts/python.exe" else "bin/python"
  if (!file.exists(file.path(folder, inside))) {
    if (length(list.files(folder))) setup_error(folder, " is neither empty nor a Python environment")
    run(find_python(python), c("-m", "venv", folder), "On Debian or Ubuntu, install python3-venv")
  }
  own <- file.path(normalizePath(folder), inside)
  is_wheel <- endsWith(source, ".whl")
  message("Installing into ", folder, ".", if (!is_wheel) " Compiling the kernels takes a few minutes.")
  run(own, c("-m", "pip", "install", wanted), install_hint(is_wheel))
  chosen <- Sys.getenv("RETICULATE_PYTHON")
  if (nzchar(chosen) && chosen != own) {
    message("Installed, but RETICULATE_PYTHON names ", chosen, ". Set it to ", own, " and restart R.")
  } else if (reticulate::py_available()) {
    message("Installed. Python is already running, so restart R.")
  } else {
    reticulate::use_python(own, required = TRUE)
    connect()
    message("pkpred is ready.")
  }
  if (envname != "r-pkpred") message("In later sessions set RETICULATE_PYTHON to ", own)
  invisible(own)
}

#' @rdname pk_install
#' @export
pk_available <- function() {
  tryCatch(!is.null(session$call %||% connect()), pkpred_setup_error = function(error) FALSE)
}

on_windows <- function() .Platform$OS.type == "windows"

# What to try when pip has failed.
install_hint <- function(is_wheel) {
  if (is_wheel) {
    "A wheel must keep its name, and be the one for this system, such as win_amd64 for Windows"
  } else if (on_windows()) {
    "A wheel needs no building, so try pk_install() with one"
  } else {
    "Building needs a C compiler and Python's headers (python3-dev); a wheel needs neither"
  }
}

# What pip is asked to install.
requirement <- function(source, extras) {
  if (!is.character(source) || length(source) != 1 || is.na(source)) setup_error("source must be one path or URL")
  extras <- if (length(extras)) paste0("[", paste(extras, collapse = ","), "]")
  archive <- grepl("\\.(whl|tar\\.gz)$", source)
  if (grepl("^git@", source)) source <- paste0("ssh://", sub(":", "/", source))
  source <- sub("file:///", "file://localhost/", source, fixed = TRUE) # older pips want a host
  if (grepl("^[a-z+]+://", source)) {
    paste0("pkpred", extras, " @ ", if (!archive && !startsWith(source, "git+")) "git+", source)
  } else if ((archive && file.exists(source)) || is_checkout(source)) {
    paste0(normalizePath(source), extras)
  } else {
    setup_error(source, " is not a checkout of pkpred, a wheel or a git URL. pkpred is never installed by name")
  }
}

# reticulate loads Python as a library, which a Python built without --enable-shared does not have.
usable_python <- paste(
  "import glob, sys, sysconfig",
  "get = sysconfig.get_config_var",
  "found = [glob.glob('%s/libpython3.%d*.[sd][oy]*' % (get(d), sys.version_info[1])) for d in ('LIBDIR', 'LIBPL')]",
  "sys.exit(not (sys.version_info >= (3, 11) and (sys.platform == 'win32' or any(found))))",
  sep = "; "
)

find_python <- function(python) {
  names <- python %||% c("python3", paste0("python3.", 15:11), "python", if (on_windows()) "py")
  for (candidate in Filter(nzchar, Sys.which(path.expand(names)))) {
    if (system2(candidate, c("-c", shQuote(usable_python)), stdout = FALSE, stderr = FALSE) == 0) {
      return(candidate)
    }
  }
  setup_error(
    "pkpred needs Python 3.11 or later with a shared library, and none of these is: ", toString(names),
    ". Install one (python3-dev on Debian or Ubuntu, or reticulate::install_python()) and give it as python="
  )
}

run <- function(command, arguments, hint) {
  if (system2(command, shQuote(arguments)) != 0) {
    setup_error("this failed, as shown above: ", command, " ", paste(arguments, collapse = " "), ". ", hint)
  }
}
