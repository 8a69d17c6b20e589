"""Installs Proa as its users would, with the interpreter that runs this script, and tries it.

The wheel, the sdist and the last commit each go into a clean environment outside the checkout.
"""

import email
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
MOST_MEGABYTES = 350
MOST_DEMO_ERROR = 1e-2

# What the build adds to the tracked files. Each pattern must match something.
BUILT = (
    "proa/_C.*.so",
    "proa/_C_ops.py",
    "proa/_C_ops.pyi",
    "proa/_generated/*.py",
    "proa/_generated/*.pyi",
    "proa/ir/_generated/*.py",
    "proa/rules/_generated/*.py",
    "proa/_libs/lib*.so*",
    "proa/_libs/LICENSE-OpenBLAS.txt",
    "proa-*.dist-info/*",
)

# Features outside the base install, and the package that each must ask for.
OPTIONAL = {
    "proa.onnx.load('model.onnx')": "onnx",
    "proa.runtime.load('model.onnx')": "onnx",
    "proa.compile(proa.sin, backends=['opencl'])(proa.ones(1))": "pyopencl",
    "proa.compile(proa.sin, backends=['xla'])(proa.ones(1))": "jax",
    "import os; os.environ['PMI_SIZE'] = '2'; proa.distributed.init_process_group()": "mpi4py",
}


class Environment:
    """A new virtual environment, whose programs see nothing of the checkout or of one another."""

    def __init__(self, folder: Path) -> None:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        self.folder, self.bin = folder, folder / "bin"

    def run(self, program: str, *arguments: object, fails: bool = False, **variables: str) -> str:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "MYPY"))}
        command = [str(self.bin / program), *map(str, arguments)]
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=inherited | {"PROA_CACHE_DIR": str(self.folder / "cache")} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        ending = f"{' '.join(command)} ended with status {done.returncode}:\n{done.stdout[-6000:]}"
        require(bool(done.returncode) == fails, ending)
        return done.stdout

    def install(self, *requirements: object) -> None:
        # From its cache, pip would take a wheel that it built earlier, and not build this one.
        self.run("pip", "install", "--no-cache-dir", *requirements)


def require(condition: object, complaint: str) -> None:
    if not condition:
        sys.exit(f"FAILED: {complaint}")


def tracked(folder: str) -> set[str]:
    command = ["git", "-C", str(CHECKOUT / folder), "ls-files"]
    return set(subprocess.check_output(command, text=True).splitlines())


def check_files(archive: Path, found: set[str], sources: set[str], built: Iterable[str]) -> None:
    missing, stray = sources - found, found - sources
    for pattern in built:
        matches = {name for name in stray if fnmatch(name, pattern)}
        missing |= set() if matches else {pattern}
        stray -= matches
    require(not missing, f"{archive.name} lacks {sorted(missing)}")
    require(not stray, f"{archive.name} has files that git does not track: {sorted(stray)}")
    print(f"{archive.name}: {len(found)} files, {archive.stat().st_size / 1e6:.1f} MB")


def check_sdist(sdist: Path) -> None:
    with tarfile.open(sdist) as archive:
        found = {member.name.partition("/")[2] for member in archive if member.isfile()}
    check_files(sdist, found, tracked("."), ["PKG-INFO"])


def check_wheel(wheel: Path, scratch: Path) -> str:
    """Gives its version."""
    with zipfile.ZipFile(wheel) as archive:
        files = {name: archive.read(name) for name in archive.namelist() if name[-1] != "/"}
    check_files(wheel, set(files), tracked("src"), BUILT)
    for folder in (CHECKOUT, scratch, Path(sys.base_prefix, "lib")):
        naming = [name for name, data in files.items() if os.fsencode(f"{folder}/") in data]
        # OpenBLAS was built elsewhere, and mentions the standard folders of that machine.
        naming = [name for name in naming if not name.startswith("proa/_libs/")]
        require(not naming, f"{naming} name {folder}, which only this machine has")
    (metadata,) = (data for name, data in files.items() if name.endswith("/METADATA"))
    return str(email.message_from_bytes(metadata)["Version"])


def check_demo(environment: Environment) -> None:
    # With only the environment's own programs on PATH, there is no compiler or linker to call.
    output = environment.run("proa", "demo", PATH=str(environment.bin))
    error = float(re.findall(r"relative L2 error: (\S+)", output)[0])
    require(error < MOST_DEMO_ERROR, f"the demo's error is {error}")
    require("pip install matplotlib" in output, f"the demo does not say how to plot:\n{output}")
    print(f"{environment.folder.name}: the demo's error is {error:.1e}")


def check_size(environment: Environment) -> None:
    files = (path for path in environment.folder.rglob("*") if not path.is_symlink())
    megabytes = sum(path.stat().st_size for path in files) / 1e6
    require(megabytes < MOST_MEGABYTES, f"the base install takes {megabytes:.0f} MB")
    print(f"the base install, with its dependencies and pip, takes {megabytes:.0f} MB")


def check_optional_features(environment: Environment) -> None:
    environment.run("python", "-c", "import inspect, proa; inspect.getmembers(proa)")
    (environment.folder / "model.onnx").touch()
    for statement, package in OPTIONAL.items():
        output = environment.run("python", "-c", f"import proa; {statement}", fails=True)
        names_it = re.search(f"pip install .*{package}", output.splitlines()[-1])
        require(names_it, f"{statement} does not say how to install {package}:\n{output}")
    print("features outside the base install name the command that installs them")


def check_types(environment: Environment, tools: Environment) -> None:
    script, python = CHECKOUT / "tools" / "typed_usage.py", environment.bin / "python"
    environment.run("python", script)
    tools.run("mypy", "--strict", "--python-executable", python, script)
    print("mypy sees the types of the installed package")


def main(scratch: Path) -> None:
    print(f"Python {sys.version.split()[0]}; each of three builds takes a few minutes")
    tools = Environment(scratch / "tools")
    tools.install("build", "mypy")
    output = scratch / "dist"
    tools.run("pyproject-build", "--sdist", "--wheel", "-o", output, CHECKOUT, TMPDIR=str(scratch))
    (sdist,), (wheel,) = output.glob("*.tar.gz"), output.glob("*.whl")
    check_sdist(sdist)
    version = check_wheel(wheel, scratch)

    environment = Environment(scratch / "wheel")
    environment.run("pip", "install", "--only-binary", ":all:", wheel, PATH=str(environment.bin))
    said = environment.run("proa", "--version").strip()
    require(said == f"proa {version}", f"version {version} calls itself {said}")
    check_size(environment)
    check_optional_features(environment)
    check_types(environment, tools)
    check_demo(environment)

    for name, requirement in (("sdist", sdist), ("git", f"git+{CHECKOUT.as_uri()}")):
        environment = Environment(scratch / name)
        environment.install(requirement)
        check_demo(environment)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="proa-install-") as folder:
        main(Path(folder).resolve())
