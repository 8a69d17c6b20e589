"""`make fuzz`: gives each loader to atheris for a while, and keeps the files that it mishandles.

To see a finding again: python -m tests.fuzz.search --replay build/fuzz/onnx/findings/FILE onnx
"""

import argparse
import contextlib
import hashlib
import importlib
import multiprocessing
import os
import pkgutil
import random
import resource
import shutil
import sys
import traceback
import types
import warnings
from pathlib import Path

from tests.fuzz.targets import TARGETS, TookTooLong

FOLDER = Path("build/fuzz")
ADDRESS_SPACE = 3 << 30  # so that a huge allocation fails, and does not take the machine
MOST_BYTES = 1 << 16


def instrument(atheris, packages):
    """Importing Proa has loaded some of them already, so their functions are changed in place."""
    for package in map(importlib.import_module, packages):
        inner = pkgutil.walk_packages(getattr(package, "__path__", ()), f"{package.__name__}.")
        for name in [package.__name__, *(module.name for module in inner)]:
            members = vars(importlib.import_module(name)).values()
            own = [x for x in members if getattr(x, "__module__", None) == name]
            methods = [x for owner in own if isinstance(owner, type) for x in vars(owner).values()]
            for function in {id(x): x for x in own + methods}.values():
                if isinstance(function, types.FunctionType):
                    atheris.instrument_func(function)


def search(name, seconds):
    import atheris

    target, folder = TARGETS[name], FOLDER / name
    path = folder / f"input{target.suffix}"
    os.environ.update(PROA_CACHE_DIR=str(folder / "cache"), PROA_NUM_THREADS="1")
    os.dup2(os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    warnings.simplefilter("ignore")
    instrument(atheris, target.covered)
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))

    def check(data):
        path.write_bytes(data)
        try:
            target.check(path)
        except (Exception, TookTooLong) as error:
            # The search goes on, and keeps one file for each place.
            place = traceback.extract_tb((error.__cause__ or error).__traceback__)[-2:]
            stem = f"{type(error).__name__}-{hashlib.sha1(repr(place).encode()).hexdigest()[:8]}"
            shutil.copy(path, folder / "findings" / (stem + target.suffix))
            (folder / "findings" / f"{stem}.txt").write_text(traceback.format_exc())

    def mutate(data, most, seed):
        def blindly(part):
            return atheris.Mutate(part, min(len(part) + 16, most))

        if (chance := random.Random(seed)).random() < 0.9:
            with contextlib.suppress(Exception):
                return target.mutate(data, chance, blindly)[:most]
        return blindly(data)

    options = [
        f"-max_total_time={seconds}",
        f"-max_len={MOST_BYTES}",
        f"-artifact_prefix={folder}/findings/",
        "-timeout=120",
        "-report_slow_units=120",
        "-rss_limit_mb=0",
        "-mutate_depth=2",
    ]
    atheris.Setup([name, *options, str(folder / "corpus")], check, custom_mutator=mutate)
    atheris.Fuzz()


def fuzz(name, seconds):
    """Whether nothing was found. The corpus is kept, so the next search goes on from it."""
    corpus, findings, log = (FOLDER / name / part for part in ("corpus", "findings", "log"))
    shutil.rmtree(findings, ignore_errors=True)
    findings.mkdir(parents=True)
    if not corpus.exists():
        seeds = list(TARGETS[name].seeds())
        corpus.mkdir()
        for number, seed in enumerate(seeds):
            (corpus / f"seed-{number}").write_bytes(seed)
    child = multiprocessing.get_context("spawn").Process(target=search, args=(name, seconds))
    child.start()
    child.join()
    found = [path for path in sorted(findings.iterdir()) if path.suffix != ".txt"]
    ending = f"it crashed, see {log}" if child.exitcode else log.read_text().splitlines()[-1]
    print(f"{name}: {len(found)} findings. {ending}", *found, sep="\n  ", flush=True)
    return not (found or child.exitcode)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz.search", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="only load and run this file")
    options = parser.parse_args()
    if options.seconds < 1 or not TARGETS.keys() >= set(options.targets):
        parser.error(f"it takes at least one second, and any of the targets {', '.join(TARGETS)}")
    if options.replay:
        if len(options.targets) != 1:
            parser.error("--replay needs the file's target")
        return TARGETS[options.targets[0]].check(options.replay)
    results = [fuzz(name, options.seconds) for name in options.targets or TARGETS]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
