"""The build's first step: `python tools/generate.py FOLDER` prints the rules into FOLDER."""

import sys
import types
from pathlib import Path


def main() -> None:
    # A bare package stands in for `proa`, whose own __init__ needs what is about to be built.
    package = types.ModuleType("proa")
    package.__path__ = [str(Path(__file__).resolve().parents[1] / "src" / "proa")]
    sys.modules["proa"] = package

    from proa.rules.generate import generated_files, write_changed
    from proa.rules.load import load_rules
    from proa.rules.schema import RuleError

    try:
        write_changed(generated_files(load_rules()), Path(sys.argv[1]))
    except RuleError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
