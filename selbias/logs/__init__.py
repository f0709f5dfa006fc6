"""From a file or frame to checked arrays: the only code that knows dtypes, labels and missing rows."""
