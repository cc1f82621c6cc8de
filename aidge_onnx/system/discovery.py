"""Loading of the packages whose modules only register things, one family to a file."""

import importlib
import pkgutil
import sys


def import_families(package: str) -> None:
    for module in pkgutil.iter_modules(sys.modules[package].__path__):
        importlib.import_module(f"{package}.{module.name}")
