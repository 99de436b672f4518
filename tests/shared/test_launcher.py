import os
import subprocess
import sys


def test_a_quick_command_leaves_nothing_but_its_result_in_a_log(tmp_path):
    command = [sys.executable, "-m", "efa_diffusers", "generate", "a doctor", "--model", "demo", "--adapter", "race"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TQDM_")}
    done = subprocess.run(
        [*command, "--images", "1", "--out", tmp_path], env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("Wrote")
