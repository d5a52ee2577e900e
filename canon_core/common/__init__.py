"""Code that the core and the add-on share. The add-on's zip contains a copy, as `canon_addon.common`.

Use only the standard library, numpy and relative imports, and stay compatible with Python 3.11 and numpy 1.24.
"""
