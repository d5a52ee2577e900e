"""Finds an installed Blender executable, for Python versions that have no bpy wheel."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from canon_core.common.ipc import NO_WINDOW_FLAG
from canon_core.errors import UsageError

MIN_BLENDER_VERSION = [4, 2]
VERSION_TIMEOUT_SECONDS = 60


def find_blender() -> str:
    """Return the first supported executable: the one on the PATH, then those in the platform's install locations."""
    rejections = []
    candidates = ["blender", *map(str, list_install_paths())]
    for executable in dict.fromkeys(filter(None, (shutil.which(candidate) for candidate in candidates))):
        version = read_version(executable)
        if version is not None and version >= MIN_BLENDER_VERSION:
            return executable
        rejections.append(f". {executable} " + (f"is {version[0]}.{version[1]}" if version else "reports no version"))
    raise UsageError(
        "this Python has no bpy wheel, and no Blender 4.2 or later is on the PATH or in a standard install location. "
        f"Install Blender, pass its executable with --blender, or install Canon on Python 3.13{''.join(rejections)}"
    )


def list_install_paths() -> list[Path]:
    """Return the existing executables of each install location. Within a location, the highest version is first."""
    home = Path.home()
    if sys.platform == "win32":
        program_files = Path(os.environ.get("PROGRAMFILES", "C:/Program Files"))
        program_files_x86 = Path(os.environ.get("PROGRAMFILES(X86)", "C:/Program Files (x86)"))
        locations = [
            (program_files, "Blender Foundation/Blender*/blender.exe"),
            (program_files_x86, "Steam/steamapps/common/Blender/blender.exe"),
        ]
    elif sys.platform == "darwin":
        locations = [(root / "Applications", "Blender*.app/Contents/MacOS/Blender") for root in (Path("/"), home)]
    else:
        locations = [
            (Path("/snap/bin"), "blender"),
            (Path("/opt"), "[Bb]lender*/blender"),
            (Path("/usr/local"), "[Bb]lender*/blender"),
            (home, "[Bb]lender*/blender"),
            (home, ".local/share/Steam/steamapps/common/Blender/blender"),
        ]
    return [path for root, pattern in locations for path in sorted(root.glob(pattern), key=_parse_numbers)[::-1]]


def read_version(executable: str) -> list[int] | None:
    """Return [major, minor], or None if `executable` does not run or is not Blender."""
    try:
        process = subprocess.run(
            [executable, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=VERSION_TIMEOUT_SECONDS,
            creationflags=NO_WINDOW_FLAG,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    match = re.search(rb"Blender (\d+)\.(\d+)", process.stdout)
    return [int(match[1]), int(match[2])] if match else None


def _parse_numbers(path: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", str(path))]
