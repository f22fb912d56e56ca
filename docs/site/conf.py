"""Sphinx's settings for `make site`. The source folder is the repository, so links work there and on the site alike."""

import sys
from pathlib import Path

import pkpred

sys.path.insert(0, str(Path(__file__).parent))

project = "pkpred"
release = pkpred.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon", "manual"]

root_doc = "README"
include_patterns = ["*.md", "docs/**.md"]
exclude_patterns = [".*", "build"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4
default_role = "literal"

autodoc_default_options = {"members": True, "inherited-members": "BaseException"}
autodoc_member_order = "bysource"
autodoc_typehints = "signature"
autosummary_generate = False
napoleon_google_docstring = False
napoleon_use_param = False  # so that names which share a description stay together
napoleon_custom_sections = [("Attributes", "params_style"), "Returns"]  # neither gives types
python_maximum_signature_line_length = 90
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"pkpred {release}"
html_static_path = ["static"]
html_css_files = ["manual.css"]
html_js_files = ["languages.js"]
html_math_renderer = "mathml"
html_show_copyright = False
html_copy_source = False
