import selbias

project, release = "selbias", selbias.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_gallery.gen_gallery"]
myst_enable_extensions = ["deflist", "dollarmath"]
exclude_patterns = ["_build", "tables", "examples"]
html_theme = "furo"
default_role = "literal"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
sphinx_gallery_conf = {
    "examples_dirs": "examples",
    "gallery_dirs": "gallery",
    "filename_pattern": ".",
    "within_subsection_order": "FileNameSortKey",
    "download_all_examples": False,
}
