"""Paths of the headers and libraries for building C, C++ and CUDA programs."""

from pathlib import Path

from mgi import _native

# The built files are beside the extension, which an editable install keeps apart from this file.
_PACKAGE = Path(_native.__file__).parent


def get_include() -> str:
    """Returns the directory to pass to `-I`, which contains `mgi/mgi.h`."""
    return str(_PACKAGE / "include")


def get_library_dir() -> str:
    """Returns the directory of `-lmgi` for `-L` and `-rpath`. It contains `pkgconfig/mgi.pc`."""
    return str(_PACKAGE / "lib")


def get_cmake_dir() -> str:
    """Returns the value of `mgi_DIR` for CMake's `find_package(mgi)`."""
    return str(_PACKAGE / "lib/cmake/mgi")
