"""Compiles the native core where there is a C compiler. Without one, the same source runs as is."""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import Distribution, Extension, setup

# isort: split
from distutils.command.install_data import install_data  # setuptools provides it

NATIVE = Path("src/millweir/native")

# A module is compiled if it has a .pxd beside it; `types` only names C types for the others.
MODULES = sorted(path.stem for path in NATIVE.glob("*.pxd") if path.stem != "types")

# Their error paths make the parsers' steps look too large to inline, which costs a third.
ALWAYS_INLINE = [("CYTHON_INLINE", "inline __attribute__((always_inline))")]
MACROS = dict.fromkeys(["cursor", "builder", "avro_decoder"], ALWAYS_INLINE)

FLAGS = ["-O3", "-g0", "-fwrapv"]

# Cython's own code for memoryviews. A copy in every module would take most of the build's time.
SHARED = "millweir.native._shared"

modules = [
    Extension(
        f"millweir.native.{name}",
        [str(NATIVE / f"{name}.py")],
        define_macros=MACROS.get(name, []),
        extra_compile_args=FLAGS,
    )
    for name in MODULES
]
extensions = cythonize(
    [Extension(SHARED, [str(NATIVE / "_shared.c")], extra_compile_args=FLAGS), *modules],
    shared_utility_qualified_name=SHARED,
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


class InstallBesidePackages(install_data):
    """Python runs a .pth file only there."""

    def finalize_options(self):
        self.set_undefined_options("install", ("install_lib", "install_dir"))
        super().finalize_options()


class WithEditableData(Distribution):
    has_data = Distribution.has_data_files  # the name that an editable install asks by


setup(
    distclass=WithEditableData,
    ext_modules=extensions,
    data_files=[("", ["src/millweir.pth"])],
    cmdclass={"install_data": InstallBesidePackages},
    options={"build_ext": {"parallel": 2}},
)
