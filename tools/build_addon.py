"""Build the extension's zip for each platform: the add-on, the batch script, and the engine's wheels.

It runs on any Python from 3.9, with the standard library alone. uv resolves the wheels, and pip downloads them.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ADDON_DIRECTORY = ROOT / "canon_addon"
COMMON_DIRECTORY = ROOT / "canon_core" / "common"
MANIFEST_PATH = ADDON_DIRECTORY / "blender_manifest.toml"
SETUP_TOOLS = runpy.run_path(str(ROOT / "tools" / "setup_environment.py"))

MIN_MACOS_VERSION = "13.0"  # that of Blender 5.0, and of the last onnxruntime for Intel Macs
# For each of Blender's platforms: uv's name for it, and pip's tags. pip adds the tags of older macOS versions itself.
PLATFORMS = {
    "linux-x64": (
        "x86_64-manylinux_2_28",  # Blender's own minimum glibc
        ["manylinux2014_x86_64", *(f"manylinux_2_{minor}_x86_64" for minor in range(17, 29))],
    ),
    "windows-x64": ("x86_64-pc-windows-msvc", ["win_amd64"]),
    "macos-arm64": ("aarch64-apple-darwin", ["macosx_13_0_arm64"]),
    "macos-x64": ("x86_64-apple-darwin", ["macosx_13_0_x86_64"]),
}
# For each Python that Blender embeds, the oldest numpy that comes with it: in Blender 4.2, and in Debian's 4.3.
NUMPY_VERSIONS = {"3.11": "1.24.3", "3.13": "2.2.4"}
# Blender has the first three, and a wheel would replace them in its own process. No add-on feature uses matplotlib.
EXCLUDED_PACKAGES = {"bpy", "numpy", "usd-core", "matplotlib"}
# Packages that the resolver rejects, with the version to bundle for each Python. meshopt has no wheel for Python 3.13,
# and declares numpy 1.26 although it runs on 1.24.
UNRESOLVED_VERSIONS = {"meshopt": {"3.11": "0.1.0"}}


def read_addon_version() -> str:
    """Return the version in the manifest."""
    return re.findall(r'^version = "(.+)"', MANIFEST_PATH.read_text(encoding="utf-8"), re.MULTILINE)[0]


def write_archive(path: Path, wheels: Sequence[Path] = (), platform: str | None = None) -> Path:
    """Write the extension with `wheels` for `platform`. Without wheels, it needs the Existing Python preference."""
    fields = {"platforms": [platform], "wheels": [f"./wheels/{wheel.name}" for wheel in wheels]} if platform else {}
    lines = "".join(f"{name} = {json.dumps(values, indent=2)}\n" for name, values in fields.items())
    manifest = MANIFEST_PATH.read_text(encoding="utf-8").replace("\n[permissions]", f"{lines}\n[permissions]")
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        archive.writestr(MANIFEST_PATH.name, manifest)
        for source in sorted(ADDON_DIRECTORY.rglob("*.py")):
            if source.relative_to(ADDON_DIRECTORY).parts[0] != "common":  # a symbolic link to COMMON_DIRECTORY
                archive.write(source, source.relative_to(ADDON_DIRECTORY))
        for source in sorted(COMMON_DIRECTORY.rglob("*.py")):
            archive.write(source, source.relative_to(COMMON_DIRECTORY.parent))
        for name in ("LICENSE", "blender_scripts/batch_canon.py"):
            archive.write(ROOT / name, name)
        for wheel in wheels:
            archive.write(wheel, f"wheels/{wheel.name}", zipfile.ZIP_STORED)
    return path


def build_engine_wheel(uv: str, output_directory: Path) -> Path:
    """Build the wheel of `canon_core` in `output_directory`, and check that it has the manifest's version."""
    python = ["--python", sys.executable]  # uv would otherwise download the version in .python-version
    _run_uv(uv, "build", "--wheel", *python, "--no-create-gitignore", "--out-dir", str(output_directory), str(ROOT))
    wheel = output_directory / f"canon_blender-{read_addon_version()}-py3-none-any.whl"
    if not wheel.exists():
        sys.exit(f"{MANIFEST_PATH.name} has version {read_addon_version()}, and canon_core has another")
    return wheel


def resolve_requirements(uv: str, engine_wheel: Path, platform: str, python_version: str) -> dict[str, str]:
    """Return the version of each package to bundle: the locked one, or else the latest that suits the target."""
    (engine,) = metadata.distributions(path=[str(engine_wheel)])
    names = {re.split(r"[^\w.-]", line)[0].lower() for line in engine.requires or [] if "extra ==" not in line}
    names -= EXCLUDED_PACKAGES | UNRESOLVED_VERSIONS.keys()
    with tempfile.TemporaryDirectory() as directory:
        input_path, output_path = Path(directory, "requirements.in"), Path(directory, "requirements.txt")
        input_path.write_text("\n".join([*sorted(names), f"numpy=={NUMPY_VERSIONS[python_version]}"]), encoding="utf-8")
        shutil.copyfile(SETUP_TOOLS["LOCK_FILE"], output_path)  # uv prefers the versions in its output file
        target = ["--python-version", python_version, "--python-platform", PLATFORMS[platform][0]]
        _run_uv(uv, "pip", "compile", *target, "--only-binary=:all:", "-o", str(output_path), str(input_path))
        pins = re.findall(r"^([\w.-]+)==(\S+)", output_path.read_text(encoding="utf-8"), re.MULTILINE)
    pins += [(name, known[python_version]) for name, known in UNRESOLVED_VERSIONS.items() if python_version in known]
    return {name: version for name, version in pins if name not in EXCLUDED_PACKAGES}


def download_wheels(uv: str, engine_wheel: Path, platform: str, python_version: str, directory: Path) -> None:
    """Download the engine's dependencies to `directory`, except those of which it has a wheel for any Python."""
    portable_names = {
        re.sub(r"[_.]", "-", wheel.name.partition("-")[0]).lower()
        for wheel in directory.glob("*.whl")
        if re.search(r"py3-none-|-abi3-", wheel.name)
    }
    versions = resolve_requirements(uv, engine_wheel, platform, python_version)
    requirements = [f"{name}=={version}" for name, version in versions.items() if name not in portable_names]
    pip = ["tool", "run", f"pip@{SETUP_TOOLS['get_locked_version']('pip')}", "--quiet", "--disable-pip-version-check"]
    target = [f"--python-version={python_version}", *(f"--platform={tag}" for tag in PLATFORMS[platform][1])]
    _run_uv(uv, *pip, "download", "--no-deps", "--only-binary=:all:", *target, f"--dest={directory}", *requirements)


def build_addons(output_directory: Path, platforms: Sequence[str], python_versions: Sequence[str]) -> list[Path]:
    """Write the engine's wheel and one zip for each of `platforms` to `output_directory`. Return the zips' paths."""
    uv, paths = SETUP_TOOLS["ensure_uv"](), []
    engine_wheel = build_engine_wheel(uv, output_directory)
    suffix = f"-python{python_versions[0]}" if len(python_versions) == 1 else ""
    for platform in platforms:
        with tempfile.TemporaryDirectory() as directory:
            for python_version in sorted(python_versions):
                download_wheels(uv, engine_wheel, platform, python_version, Path(directory))
            path = output_directory / f"canon-{read_addon_version()}-{platform}{suffix}.zip"
            paths.append(write_archive(path, [engine_wheel, *sorted(Path(directory).glob("*.whl"))], platform))
        print(f"{path} ({path.stat().st_size / 1e6:.0f} MB)", flush=True)
    return paths


def main() -> None:
    """Parse the arguments and build the zips."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", nargs="?", type=Path, default=ROOT / "dist")
    parser.add_argument("--platform", action="append", choices=PLATFORMS, help="repeatable (default: all)")
    parser.add_argument("--python", choices=NUMPY_VERSIONS, help="build smaller zips for the Blenders with this Python")
    arguments = parser.parse_args()
    python_versions = [arguments.python] if arguments.python else list(NUMPY_VERSIONS)
    build_addons(arguments.output_directory.absolute(), arguments.platform or list(PLATFORMS), python_versions)


def _run_uv(uv: str, *arguments: str) -> None:
    """Run uv outside the checkout, where any installed Python suits it."""
    environment = {**os.environ, "MACOSX_DEPLOYMENT_TARGET": MIN_MACOS_VERSION}
    command = [uv, "--quiet", *arguments]
    if status := subprocess.run(command, cwd=ROOT.anchor, env=environment, stdout=subprocess.DEVNULL).returncode:
        sys.exit(f"The build failed: `{' '.join(command)}` exited with status {status}")


if __name__ == "__main__":
    main()
