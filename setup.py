"""Compiles the native core where there is a C compiler. Without one, the same source runs as is."""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

NATIVE = Path("src/millweir/native")

# A module is compiled if it has a .pxd beside it; `types` only names C types for the others.
MODULES = sorted(path.stem for path in NATIVE.glob("*.pxd") if path.stem != "types")

# Their error paths make the parsers' steps look too large to inline, which costs a third.
ALWAYS_INLINE = [("CYTHON_INLINE", "inline __attribute__((always_inline))")]
MACROS = dict.fromkeys(["cursor", "builder", "avro_decoder"], ALWAYS_INLINE)

extensions = cythonize(
    [
        Extension(
            f"millweir.native.{name}",
            [str(NATIVE / f"{name}.py")],
            define_macros=MACROS.get(name, []),
            extra_compile_args=["-O3", "-g0", "-fwrapv"],
        )
        for name in MODULES
    ],
    build_dir="build/cython",
    include_path=["src"],
    quiet=True,
    compiler_directives={
        "language_level": 3,
        "boundscheck": True,
        # A negative index is then out of bounds too.
        "wraparound": False,
        "cdivision": True,
        "auto_pickle": False,
        "show_performance_hints": False,
    },
)
for extension in extensions:
    extension.optional = True

setup(ext_modules=extensions, options={"build_ext": {"parallel": 2}})
