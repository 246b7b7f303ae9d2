"""Says in one line what to install when Spark, Java or another extra is missing."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from millweir.failure import MillweirError, require_extra

_OLDEST_JAVA = 17
_GET_JAVA = (
    "install it (Debian: apt install default-jre-headless; conda: conda install openjdk),"
    " or set JAVA_HOME"
)


def require_pyspark() -> None:
    require_extra("pyspark", "spark", "the pipeline")


def require_java() -> None:
    """Looks where Spark will: in JAVA_HOME, or else on the PATH."""
    _adopt_java_of_environment()
    home = os.environ.get("JAVA_HOME")
    java = shutil.which(Path(home, "bin", "java") if home else "java")
    if java is None:
        where = f"JAVA_HOME ({home}) has none" if home else "none is on the PATH"
        raise MillweirError(f"Spark needs Java {_OLDEST_JAVA} or later, and {where}; {_GET_JAVA}")
    version = _java_version(java)
    if version is None or version < _OLDEST_JAVA:
        found = "does not run" if version is None else f"is Java {version}"
        raise MillweirError(
            f"Spark needs Java {_OLDEST_JAVA} or later, and {java} {found}; {_GET_JAVA}"
        )


def _adopt_java_of_environment() -> None:
    """conda installs Java here, but sets JAVA_HOME only in an activated environment."""
    bundled = Path(sys.prefix, "lib", "jvm")
    if not os.environ.get("JAVA_HOME") and (bundled / "bin" / "java").exists():
        os.environ["JAVA_HOME"] = str(bundled)


def _java_version(java: str) -> int | None:
    try:
        said = subprocess.run([java, "-version"], capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.search(r'version "(?:1\.)?(\d+)', said.stderr + said.stdout)
    return int(found[1]) if found else None
