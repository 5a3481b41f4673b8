"""`rocm-exporter demo --run`: the real `run`, on a simulated node."""

import os
import signal
import subprocess
import sys
import time

from rocm_exporter.cli.run import VARIABLES
from rocm_exporter.simulator import training
from rocm_exporter.simulator.node import SimulatedNode

STEP_SECONDS = 0.1
PROGRAM = (sys.executable, "-P", "-c", "from rocm_exporter.cli.main import main; main()")
# It only takes time. The simulator puts its GPU processes under the parent that it names.
SCRIPT = """echo $PPID > parent.new && mv parent.new parent
echo "Training on simulated GPUs for {seconds} s..."
exec sleep {seconds}
"""


def run_training(node: SimulatedNode, report: str | None) -> int:
    """Returns the exit status."""
    (node.root / "train.sh").write_text(SCRIPT.format(seconds=training.SECONDS))
    settings = dict.fromkeys(VARIABLES, "") | node.settings | {"source": "sysfs"}
    variables = {f"ROCM_EXPORTER_{key.upper()}": str(settings[key]) for key in VARIABLES}
    options = [] if report is None else ["--report", os.path.join(os.getcwd(), report)]
    command = [*PROGRAM, "run", *options, "--", "sh", "train.sh"]
    with subprocess.Popen(command, cwd=node.root, env=os.environ | variables) as process:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # the node must outlast it
            signal.signal(number, lambda number, _: process.send_signal(number))
        scene, last = None, time.monotonic()
        while process.poll() is None:
            time.sleep(STEP_SECONDS)
            if scene:
                scene.advance()
            elif (parent := node.root / "parent").exists():
                scene = training.Training(node, int(parent.read_text()))
            now = time.monotonic()
            node.step(now - last)
            last = now
    return process.returncode if process.returncode >= 0 else 128 - process.returncode
