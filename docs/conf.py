"""Sphinx's settings for the manual."""

from importlib.metadata import version as installed

project = "pymc_npdensity"
release = installed("pymc-npdensity")
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.mathjax"]
exclude_patterns = ["_build"]
html_theme = "pydata_sphinx_theme"
html_theme_options = {"header_links_before_dropdown": 0, "navbar_center": []}
html_sidebars = {"**": ["globaltoc"]}
html_show_copyright = False
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_member_order = "bysource"
numpydoc_show_class_members = False
