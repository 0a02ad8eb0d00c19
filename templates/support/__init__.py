"""Code that is copied into generated modules, each of which receives only what it can run.

The files end up in one namespace, so a top-level name stands once among the files of a back end, and files import
each other only as `from .file import name` or `from ..folder.file import name`. A method is left out unless something
in the module names it, so none is looked up by a computed name. A branch is left out if its test starts with one of
the attributes in symgrad/codegen/bundling/invariants.py, and that rules it out.
"""
