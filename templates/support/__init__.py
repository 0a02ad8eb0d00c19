"""Code that is copied into generated modules, each of which receives only the definitions that it uses.

The files end up in one namespace, so a top-level name stands once among the files of a back end, and files import
each other only as `from .file import name` or `from ..folder.file import name`.
"""
