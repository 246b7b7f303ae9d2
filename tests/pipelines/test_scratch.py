"""Directories under TMPDIR, which outlive no process for long."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

JOB = """
from millweir.pipelines.scratch import scratch_directory
directory = scratch_directory()
(directory / "state").write_text("rows")
print(directory, flush=True)
input()
"""


def test_a_killed_jobs_directory_goes_when_the_next_starts_and_a_running_ones_stays(tmp_path):
    (elsewhere := tmp_path / "kept").mkdir()
    (elsewhere / ".in-use").touch()
    (link := tmp_path / "millweir-scratch-link").symlink_to(elsewhere)
    with ExitStack() as stack:

        def start():
            process = subprocess.Popen(
                [sys.executable, "-c", JOB],
                env=os.environ | {"TMPDIR": str(tmp_path)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            return stack.enter_context(process), Path(process.stdout.readline().strip())

        (running, in_use), (killed, left) = start(), start()
        killed.kill()
        killed.wait()
        assert (left / "state").exists()
        later, _ = start()
        assert not left.exists()
        assert (in_use / "state").read_text() == "rows"
        assert in_use.stat().st_mode & 0o777 == 0o700
        for process in (running, later):
            process.communicate("\n")
    assert {*tmp_path.iterdir()} == {elsewhere, link}
    assert (elsewhere / ".in-use").exists()
