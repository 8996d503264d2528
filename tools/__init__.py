"""The modules behind `./x`. They use the standard library alone."""
