"""Coverage-guided fuzzing: `python -m tests.system.fuzz TARGET CORPUS_DIR [libFuzzer's flags]`.

Python code is traced, so the native core guides the search only where it runs uncompiled.
"""

import sys
from pathlib import Path

import atheris


def main():
    name, corpus, *flags = sys.argv[1:]
    with atheris.instrument_imports(include=["millweir"]):
        from millweir.protocol.function_source import FunctionSource
        from tests.system.fuzz.targets import TARGETS

    # The decoders are generated at run time, where no import hook sees them.
    compile_plain = FunctionSource.compile
    FunctionSource.compile = lambda *arguments: atheris.instrument_func(compile_plain(*arguments))
    target, seeds = TARGETS[name]
    Path(corpus).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        Path(corpus, f"seed-{number}").write_bytes(seed)
    atheris.Setup([sys.argv[0], corpus, f"-artifact_prefix={corpus}/", *flags], target)
    atheris.Fuzz()


main()
